#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <vector>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/worker/job_token.h"
#include "runtime/comm/group.h"
#include "runtime/comm/network.h"

namespace xlaunch {

// While `holder` is open the kernel gives its port to nobody else, yet the store can listen there.
inline int hold_port(const Descriptor& holder) {
  const int on = 1;
  ::setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  if (::bind(holder.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) {
    fail_with_errno("cannot bind");
  }
  ::getsockname(holder.get(), reinterpret_cast<sockaddr*>(&address), &length);
  return ntohs(address.sin_port);
}

// Runs `body` on every rank of a Gloo group, each a thread, and returns each rank's result.
template <class Body>
auto on_all_ranks(Body body, int size = 3) {
  const Descriptor holder(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int port = hold_port(holder);
  ::setenv(worker_key_variable, "the tests' key", /*replace=*/0);
  std::vector<std::future<decltype(body(std::declval<Network&>(), std::declval<Group&>()))>>
      threads(size);
  for (int rank = 0; rank < size; ++rank) {
    threads[rank] = std::async(std::launch::async, [&, rank] {
      Network network(
          {.rank = rank, .world_size = size, .master_addr = "127.0.0.1", .master_port = port},
          std::chrono::seconds(60));
      Group gloo(rank, size, network.connect("world", rank, size), nullptr);
      auto result = body(network, gloo);
      gloo.barrier();
      return result;
    });
  }
  std::vector<decltype(threads[0].get())> results(size);
  std::ranges::transform(threads, results.begin(), [](auto& thread) { return thread.get(); });
  return results;
}

}  // namespace xlaunch
