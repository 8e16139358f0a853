#include "runtime/store/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <thread>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;
using Addresses = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

// Null if the name does not resolve. A null `host` is every address of `family`.
Addresses resolve(const char* host, int port, int family = AF_UNSPEC) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host, std::to_string(port).c_str(), &hints, &found) != 0) found = nullptr;
  return {found, ::freeaddrinfo};
}

Descriptor try_listen(const Addresses& address) {
  if (!address) return {};
  Descriptor socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  const int off = 0;
  if (!socket) return {};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (address->ai_family == AF_INET6) {
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  }
  if (::bind(socket.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return {};
  }
  return socket;
}

// Empty if nobody listens at `address`.
Descriptor try_connect(const addrinfo& address) {
  Descriptor socket(::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || ::connect(socket.get(), address.ai_addr, address.ai_addrlen) != 0) return {};
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* local = reinterpret_cast<sockaddr*>(&storage);
  ::getsockname(socket.get(), local, &length);
  // A local connection to a port that nobody has bound yet can be answered by the socket itself.
  if (length == address.ai_addrlen && std::memcmp(local, address.ai_addr, length) == 0) return {};
  return socket;
}

}  // namespace

Descriptor listen_for_store(const std::string& host, int port) {
  Descriptor socket;
  // Only a literal counts: a host's own name often resolves to 127.0.1.1 there and nowhere else.
  if (is_loopback(host)) {
    socket = try_listen(resolve(host == "localhost" ? "127.0.0.1" : host.c_str(), port));
  } else {
    socket = try_listen(resolve(nullptr, port, AF_INET6));
    if (!socket) socket = try_listen(resolve(nullptr, port, AF_INET));
  }
  if (!socket) {
    const int code = errno;
    fail("cannot serve the workers' store at {}:{}: {}; choose another --master_port", host, port,
         std::strerror(code));
  }
  return socket;
}

Descriptor await_store(const std::string& host, int port, std::chrono::milliseconds timeout,
                       const std::function<bool(const Descriptor&)>& is_usable) {
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    const Addresses addresses = resolve(host.c_str(), port);
    for (const addrinfo* address = addresses.get(); address != nullptr;
         address = address->ai_next) {
      Descriptor socket = try_connect(*address);
      if (socket && (!is_usable || is_usable(socket))) return socket;
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout) {
      throw StoreLost(fmt::format(
          "rank 0's store at {}:{} {} after {}; check MASTER_ADDR and the firewall", host, port,
          addresses ? "did not answer" : "had no address", format_duration(waited)));
    }
    std::this_thread::sleep_for(waited < 2s ? 2ms : 100ms);
  }
}

std::string local_address_of(const Descriptor& socket) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* local = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> text{};
  ::getsockname(socket.get(), local, &length);
  ::getnameinfo(local, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

}  // namespace xlaunch
