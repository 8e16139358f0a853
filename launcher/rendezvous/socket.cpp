#include "launcher/rendezvous/socket.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

namespace xlaunch {
namespace {

Address copy_address(const sockaddr* address) {
  Address copy;
  copy.size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::memcpy(&copy.storage, address, copy.size);
  return copy;
}

Descriptor bind_address(const Address& address, bool reusable) {
  Descriptor socket(::socket(address.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int reuse = reusable ? 1 : 0;
  const int off = 0;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
  if (address.get()->sa_family == AF_INET6) {
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  }
  if (::bind(socket.get(), address.get(), address.size) == 0) return socket;
  const int code = socket ? errno : EAFNOSUPPORT;
  socket = Descriptor();
  errno = code;
  return socket;
}

Descriptor bind_port(const std::string& loopback, uint16_t port) {
  // A named port may linger from the last run. A free one must be ours alone.
  const auto bind_to = [&](const std::string& host) {
    const std::vector<Address> addresses = resolve(host, port, /*numeric_only=*/true);
    errno = EADDRNOTAVAIL;
    return addresses.empty() ? Descriptor() : bind_address(addresses.front(), port != 0);
  };
  if (!loopback.empty()) return bind_to(loopback == "localhost" ? "127.0.0.1" : loopback);
  Descriptor socket = bind_to("::");
  return socket || errno == EADDRINUSE ? std::move(socket) : bind_to("0.0.0.0");
}

}  // namespace

Address Address::local_of(int socket) {
  Address address;
  ::getsockname(socket, reinterpret_cast<sockaddr*>(&address.storage), &address.size);
  return address;
}

Address Address::peer_of(int socket) {
  Address address;
  ::getpeername(socket, reinterpret_cast<sockaddr*>(&address.storage), &address.size);
  return address;
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(get(), size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  const std::string_view host = text.data();
  constexpr std::string_view mapped = "::ffff:";
  return std::string(host.starts_with(mapped) ? host.substr(mapped.size()) : host);
}

uint16_t Address::port() const {
  return ntohs(storage.ss_family == AF_INET
                   ? reinterpret_cast<const sockaddr_in*>(&storage)->sin_port
                   : reinterpret_cast<const sockaddr_in6*>(&storage)->sin6_port);
}

std::vector<Address> resolve(const std::string& host, uint16_t port, bool numeric_only) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | (numeric_only ? AI_NUMERICHOST : 0),
                       .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, ::freeaddrinfo);
  std::vector<Address> addresses;
  for (; list != nullptr; list = list->ai_next) addresses.push_back(copy_address(list->ai_addr));
  return addresses;
}

std::string interface_of(const std::string& numeric_host) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return "";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  for (; list != nullptr; list = list->ifa_next) {
    const int family = list->ifa_addr != nullptr ? list->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    if (copy_address(list->ifa_addr).host() == numeric_host) return list->ifa_name;
  }
  return "";
}

bool is_this_machine(const std::string& host) {
  // A pod's name in its service may not resolve until the pod is ready.
  if (is_loopback(host) || (host + ".").starts_with(host_name() + ".")) return true;
  return std::ranges::any_of(resolve(host, 0), [](const Address& address) {
    return is_loopback(address.host()) || !interface_of(address.host()).empty();
  });
}

// An abstract socket's name has the scope of a port, needs no file and goes with its owner.
std::optional<Descriptor> claim_name(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  ("xlaunch/" + name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  Descriptor claim(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const bool is_taken =
      ::bind(claim.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 &&
      errno == EADDRINUSE;
  return is_taken ? std::nullopt : std::optional(std::move(claim));
}

Port Port::take(const std::string& loopback, uint16_t number) {
  // Those that are promised stay bound meanwhile, so that the kernel offers others.
  std::vector<Descriptor> promised;
  for (;;) {
    Port port{bind_port(loopback, number)};
    if (!port.socket) return port;
    if (auto claim =
            claim_name("port/" + std::to_string(Address::local_of(port.socket.get()).port()))) {
      return {std::move(port.socket), std::move(*claim)};
    }
    errno = EADDRINUSE;
    if (number != 0) return {};
    promised.push_back(std::move(port.socket));
  }
}

}  // namespace xlaunch
