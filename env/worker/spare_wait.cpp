#include "env/worker/spare_wait.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>

#include "env/base/words.h"

namespace xlaunch {
namespace {

constexpr size_t message_limit_bytes = 64 << 10;

// The launcher's socket stands in for standard output.
std::string receive_with_streams() {
  std::string text(message_limit_bytes, '\0');
  std::array<int, 2> streams{};
  iovec part{text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof streams)> control{};
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  const ssize_t count = TEMP_FAILURE_RETRY(::recvmsg(STDOUT_FILENO, &message, 0));
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (count <= 0 || header == nullptr) std::_Exit(0);
  std::memcpy(streams.data(), CMSG_DATA(header), sizeof streams);
  ::dup2(streams[0], STDOUT_FILENO);
  ::dup2(streams[1], STDERR_FILENO);
  for (const int stream : streams) ::close(stream);
  return text.substr(0, count);
}

}  // namespace

void wait_if_spare() {
  char* value = std::getenv(spare_worker_variable);
  if (value == nullptr) return;
  char* entry = value - std::strlen(spare_worker_variable) - 1;
  const std::span room(entry, std::strlen(entry));
  ::unsetenv(spare_worker_variable);

  std::array<char, 16> name{};
  ::prctl(PR_GET_NAME, name.data());
  ::prctl(PR_SET_NAME, "xl-spare");
  const std::string variables = receive_with_streams();
  ::prctl(PR_SET_NAME, name.data());
  for (const std::string& variable : pieces<std::string>(variables, '\0')) {
    const size_t equals = variable.find('=');
    if (equals == std::string::npos) continue;
    ::setenv(variable.substr(0, equals).c_str(), &variable[equals + 1], /*replace=*/1);
  }
  // /proc/PID/environ shows only the first environment, and people look there for a worker's rank.
  std::ranges::fill(room, '\0');
  variables.copy(room.data(), room.size());
}

}  // namespace xlaunch
