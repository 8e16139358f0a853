#include "env/worker/heartbeat.h"

#include <execinfo.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "env/base/file.h"
#include "env/base/text.h"
#include "env/worker/heartbeat_file.h"

namespace xlaunch {
namespace {

struct Unmap {
  void operator()(HeartbeatRecord* record) const { ::munmap(record, sizeof *record); }
};
using MappedRecord = std::unique_ptr<HeartbeatRecord, Unmap>;

// Null under another launcher, or in a container that does not see the launcher's files.
MappedRecord map_record() {
  const auto path = get_variable(heartbeat_file_variable);
  if (!path) return nullptr;
  const Descriptor file(::open(path->c_str(), O_RDWR | O_CLOEXEC));
  if (!file || ::posix_fallocate(file.get(), 0, sizeof(HeartbeatRecord)) != 0) return nullptr;
  void* page =
      ::mmap(nullptr, sizeof(HeartbeatRecord), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  return MappedRecord(page == MAP_FAILED ? nullptr : static_cast<HeartbeatRecord*>(page));
}

void print_stack_and_die(int signal) {
  std::array<void*, 48> frames{};
  ::backtrace_symbols_fd(frames.data(), ::backtrace(frames.data(), frames.size()), STDERR_FILENO);
  ::raise(signal);
}

// The launcher sends SIGABRT to a stuck worker, to learn where it stands.
void print_stack_on_abort() {
  struct sigaction action{};
  if (::sigaction(SIGABRT, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  void* frame = nullptr;
  ::backtrace(&frame, 1);  // The first call loads the unwinder, which a handler must not do.
  action.sa_handler = print_stack_and_die;
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  ::sigaction(SIGABRT, &action, nullptr);
}

}  // namespace

struct Heartbeat::State {
  MappedRecord record;

  void beat() const { std::atomic_ref(record->beats).fetch_add(1, std::memory_order_release); }
};

Heartbeat::Heartbeat() {
  MappedRecord record = map_record();
  if (!record) return;
  record->version = HeartbeatRecord::current_version;
  state_ = std::make_unique<State>(State{std::move(record)});
  state_->beat();
  print_stack_on_abort();
}

Heartbeat::Heartbeat(Silent /*silent*/) {}

Heartbeat::~Heartbeat() {
  // No beats come after the training loop, so enter the phase that has the long time limit.
  if (state_) enter(Phase::finishing, state_->record->step);
}

void Heartbeat::enter(Phase phase, int64_t step) {
  if (!state_) return;
  std::atomic_ref(state_->record->phase)
      .store(static_cast<uint32_t>(phase), std::memory_order_relaxed);
  std::atomic_ref(state_->record->step).store(step, std::memory_order_relaxed);
  state_->beat();
}

void Heartbeat::begin_wait() {
  if (!state_) return;
  std::atomic_ref(state_->record->open_waits).fetch_add(1, std::memory_order_relaxed);
  state_->beat();
}

void Heartbeat::end_wait() {
  if (!state_) return;
  std::atomic_ref(state_->record->open_waits).fetch_sub(1, std::memory_order_relaxed);
  state_->beat();
}

void Heartbeat::device_reached(DeviceState state) {
  if (!state_) return;
  std::atomic_ref(state_->record->device_state)
      .store(static_cast<uint32_t>(state), std::memory_order_relaxed);
  state_->beat();
}

bool report_failure(std::string_view message, bool caused_by_peer) {
  const MappedRecord record = map_record();
  if (!record || message.empty()) return false;
  record->version = HeartbeatRecord::current_version;
  record->caused_by_peer = caused_by_peer ? 1 : 0;
  record->failure.at(message.copy(record->failure.data(), record->failure.size() - 1)) = '\0';
  return true;
}

std::string_view phase_name(Phase phase) {
  switch (phase) {
    case Phase::starting: return "start-up";
    case Phase::loading: return "loading";
    case Phase::forward: return "the forward pass";
    case Phase::backward: return "the backward pass";
    case Phase::optimizer: return "the optimizer";
    case Phase::evaluating: return "evaluation";
    case Phase::saving: return "saving";
    case Phase::finishing: return "finishing";
  }
  return "an unknown phase";
}

}  // namespace xlaunch
