#pragma once

#include <sys/socket.h>

#include <array>
#include <utility>

#include "env/base/error.h"
#include "env/base/file.h"

namespace xlaunch {

// Two ends that each read what the other writes, for talking to a child. Both close on exec.
inline std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_with_errno("cannot make a pair of sockets");
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace xlaunch
