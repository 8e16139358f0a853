#include "launcher/os/guardian.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "env/base/error.h"
#include "env/machine/devices.h"
#include "launcher/os/tree.h"

namespace xlaunch {
namespace {

// Slurm signals every process of a step, so one signal can reach us by both ways.
constexpr Seconds echo_window{0.2};

sigset_t with_children(const std::set<int>& signals) {
  sigset_t set;
  ::sigemptyset(&set);
  ::sigaddset(&set, SIGCHLD);
  for (const int signal : signals) ::sigaddset(&set, signal);
  return set;
}

void adopt_orphans() {
  if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) fail_with_errno("cannot become a subreaper");
}

// So that killing the launcher by its name or its arguments leaves one half to clean up.
void rename_process(const char* name) {
  ::prctl(PR_SET_NAME, name);
  const std::string arguments = read_kernel_file("/proc/self/cmdline").value_or("");
  if (arguments.empty() || std::strcmp(arguments.c_str(), program_invocation_name) != 0) return;
  std::strncpy(program_invocation_name, name, arguments.size() - 1);
}

Exit guard(pid_t guarded, const sigset_t& signals, const Descriptor& lifeline) {
  ::fcntl(lifeline.get(), F_SETFL, O_NONBLOCK);
  for (;;) {
    const int signal = ::sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD) {
      const auto byte = static_cast<unsigned char>(signal);
      [[maybe_unused]] const ssize_t written = ::write(lifeline.get(), &byte, 1);
    }
    int wait_status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &wait_status, WNOHANG)) > 0;) {
      if (pid == guarded) return Exit::from_wait_status(wait_status);
    }
  }
}

// A signalfd for `signals` and SIGCHLD.
Descriptor open_signals(const std::set<int>& signals) {
  const sigset_t set = with_children(signals);
  Descriptor descriptor(::signalfd(-1, &set, SFD_CLOEXEC));
  if (!descriptor) fail_with_errno("cannot watch for signals");
  return descriptor;
}

// Holds back `signals` and SIGCHLD, and makes writing to a closed pipe an error like any other.
void block_signals(const std::set<int>& signals) {
  const sigset_t handled = with_children(signals);
  ::sigprocmask(SIG_BLOCK, &handled, nullptr);
  for (const int signal : write_error_signals) ::signal(signal, SIG_IGN);
  // A shell starts background jobs with SIGINT ignored, which workers must not inherit.
  for (const int signal : signals) ::signal(signal, SIG_DFL);
  ::signal(SIGCHLD, SIG_DFL);
}

}  // namespace

int run_guarded(const std::set<int>& signals, const std::function<int(Descriptor)>& body,
                const Callback& clean_up) {
  block_signals(signals);

  // After `tee log & exec xlaunch` we have children that are not ours to end.
  const bool has_foreign_children = has_children();
  if (!has_foreign_children) adopt_orphans();

  Pipe lifeline = Pipe::open();
  std::fflush(nullptr);
  const pid_t guarded = ::fork();
  if (guarded < 0) fail_with_errno("cannot start a process");
  if (guarded == 0) {
    lifeline.write = Descriptor();
    ::setsid();
    rename_process("xl-supervisor");
    const int status = run_main([&] {
      adopt_orphans();
      return body(std::move(lifeline.read));
    });
    kill_descendants();
    clean_up();
    ::_exit(status);
  }
  lifeline.read = Descriptor();
  const Exit exit = guard(guarded, with_children(signals), lifeline.write);
  if (exit.signal != 0) {
    if (!has_foreign_children) kill_descendants();
    notice("the supervising process died of {}; its workers have been killed",
           signal_name(exit.signal));
  }
  return exit.status();
}

void release_stop_signals() {
  const sigset_t held = with_children({SIGINT, SIGTERM});
  ::sigprocmask(SIG_UNBLOCK, &held, nullptr);
}

SignalSource::SignalSource(Loop& loop, Descriptor lifeline, const std::set<int>& signals,
                           Handlers handlers)
    : lifeline_(loop, std::move(lifeline)),
      own_(loop, open_signals(signals)),
      handlers_(std::move(handlers)) {
  lifeline_.when_readable([this] { read_lifeline(); });
  own_.when_readable([this] { read_own(); });
}

void SignalSource::read_lifeline() {
  unsigned char signal = 0;
  const ssize_t count = ::read(lifeline_.fd(), &signal, 1);
  if (count == 0) return handlers_.on_guardian_death();
  lifeline_.when_readable([this] { read_lifeline(); });
  if (count == 1) deliver(signal, /*relayed=*/true);
}

void SignalSource::read_own() {
  signalfd_siginfo info{};
  const ssize_t count = ::read(own_.fd(), &info, sizeof info);
  own_.when_readable([this] { read_own(); });
  if (count == sizeof info) deliver(static_cast<int>(info.ssi_signo), /*relayed=*/false);
}

void SignalSource::deliver(int signal, bool relayed) {
  const auto now = steady_now();
  const auto last = last_.extract(signal);
  if (last && last.mapped().relayed != relayed && now - last.mapped().time < echo_window) return;
  last_[signal] = {relayed, now};
  handlers_.on_signal(signal);
}

bool is_ignored(int signal) {
  struct sigaction action{};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

Children::Children(Loop& loop, const std::set<int>& signals, std::function<void(int)> on_signal)
    : signals_(loop, open_signals(signals)), on_signal_(std::move(on_signal)) {
  block_signals(signals);
  signals_.when_readable([this] { read_signal(); });
}

pid_t Children::start(const SpawnRequest& request, std::function<void(Exit)> on_exit) {
  const pid_t pid = spawn(request);
  running_[pid] = std::move(on_exit);
  return pid;
}

void Children::read_signal() {
  signalfd_siginfo info{};
  const ssize_t count = ::read(signals_.fd(), &info, sizeof info);
  signals_.when_readable([this] { read_signal(); });
  if (count != sizeof info) return;
  if (info.ssi_signo != SIGCHLD) return on_signal_(static_cast<int>(info.ssi_signo));
  int wait_status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &wait_status, WNOHANG)) > 0;) {
    if (const auto child = running_.extract(pid)) {
      child.mapped()(Exit::from_wait_status(wait_status));
    }
  }
}

}  // namespace xlaunch
