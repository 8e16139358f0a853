#include "launcher/watch/tracking.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "env/process/socket_pair.h"
#include "env/process/spawn.h"

namespace xlaunch {
namespace {

constexpr int patience_milliseconds = 30'000;

}  // namespace

Tracking::Tracking(const JobSpec& job, const std::string& launch_id) : folder_(job.output.folder) {
  if (!job.watch.mlflow && !job.watch.wandb) return;
  auto [ours, theirs] = socket_pair();
  socket_ = std::move(ours);
  Variables variables = current_environment();
  variables[settings_variable] = job.settings.serialize();
  // In a session of its own, it misses the signals that ask the job to stop.
  session_ = spawn({.argv = {sibling_executable("xlaunch-prepare"), "follow", launch_id},
                    .environment = std::move(variables),
                    .input = theirs.get(),
                    .output = theirs.get(),
                    .own_session = true});
  wait_for_exit(session_);
}

void Tracking::finish() {
  if (!socket_) return;
  ::shutdown(socket_.get(), SHUT_WR);
  pollfd answer{.fd = socket_.get(), .events = POLLIN};
  char first = 0;
  if (::poll(&answer, 1, patience_milliseconds) <= 0) {
    // Its end of the socket is open, so the process still holds that number.
    ::kill(-session_, SIGKILL);
  } else if (::read(socket_.get(), &first, 1) == 1) {
    return;
  }
  notice("a tracker lacks some of the run; `xlaunch track {}` sends the rest", folder_);
}

}  // namespace xlaunch
