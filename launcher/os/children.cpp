#include "launcher/os/children.h"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher/os/guardian.h"

namespace xlaunch {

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
