#include "runtime/rewards/helper_process.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "env/base/error.h"
#include "env/process/lookup.h"
#include "env/process/socket_pair.h"
#include "env/worker/worker_env.h"

namespace xlaunch {
namespace {

constexpr const char* helper_source =
#include "rewards/helper.py.inc"
    ;

// The working folder leaves the path for a while, so that no file in it stands in for a module that
// the helper imports.
constexpr const char* helper_start =
    "import os, sys; sys.path = [*filter(None, sys.path)]; exec(os.environ.pop('XLAUNCH_REWARDS'))";

// A library in the helper must not take it for a rank, and the job's secrets are not its business.
Variables helper_environment() {
  Variables variables = current_environment();
  for (const auto& [name, value] : WorkerEnv().variables()) variables.erase(name);
  std::erase_if(variables, [](const auto& variable) {
    const std::string& name = variable.first;
    return name.starts_with("XLAUNCH_") || name.starts_with("TORCHELASTIC_") ||
           name == "ROLE_RANK" || name == "ROLE_WORLD_SIZE" || name == "ROLE_NAME";
  });
  variables["XLAUNCH_REWARDS"] = helper_source;
  return variables;
}

}  // namespace

HelperProcess::HelperProcess() : python_(find_python()) {
  auto [own_end, its_end] = socket_pair();
  socket_ = std::move(own_end);
  // Standard output may carry this process's own result. In a session of its own, the helper misses
  // the signals that ask the job to stop, and can be killed with what it started.
  pid_ = spawn({.argv = {python_, "-u", "-c", helper_start},
                .environment = helper_environment(),
                .input = its_end.get(),
                .output = STDERR_FILENO,
                .own_session = true});
}

HelperProcess::~HelperProcess() {
  // An idle helper ends by itself at this, and so closes the files that functions have written to.
  ::shutdown(socket_.get(), SHUT_RDWR);
  constexpr int naps = 100;
  for (int nap = 0; nap < naps && !ending(); ++nap) ::poll(nullptr, 0, 5);
  ::kill(-pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void HelperProcess::send_line(std::string_view line) {
  unsent_.append(line).push_back('\n');
  exchange();
}

void HelperProcess::exchange() {
  while (!unsent_.empty()) {
    const ssize_t sent =
        ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent <= 0) break;
    unsent_.erase(0, sent);
  }
  std::array<char, 16384> block{};
  while (!is_closed_) {
    const ssize_t count = ::recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
    is_closed_ = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
    if (count <= 0) break;
    for (const char c : std::string_view(block.data(), count)) {
      if (c == '\n') {
        lines_.push_back(std::exchange(unfinished_, {}));
      } else {
        unfinished_ += c;
      }
    }
  }
}

std::optional<std::string> HelperProcess::next_line(std::chrono::milliseconds patience) {
  if (lines_.empty()) {
    pollfd wanted{.fd = is_closed_ ? -1 : socket_.get(), .events = POLLIN};
    if (!unsent_.empty()) wanted.events |= POLLOUT;
    ::poll(&wanted, 1, static_cast<int>(patience.count()));
    exchange();
  }
  if (lines_.empty()) return std::nullopt;
  std::string line = std::move(lines_.front());
  lines_.pop_front();
  return line;
}

// The process stays a zombie, so that the id of its group is nobody else's when that is killed.
std::optional<Exit> HelperProcess::ending() const {
  siginfo_t info{};
  if (::waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return Exit{};
  if (info.si_pid == 0) return std::nullopt;
  return info.si_code == CLD_EXITED ? Exit{.code = info.si_status} : Exit{.signal = info.si_status};
}

std::optional<Exit> HelperProcess::exit() {
  const std::optional<Exit> ended = ending();
  exchange();
  return lines_.empty() ? ended : std::nullopt;
}

void HelperProcess::ask_for_stacks() const {
  ::kill(pid_, SIGURG);
}

}  // namespace xlaunch
