#include "env/net/address.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <sys/un.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <cerrno>
#include <cstring>
#include <memory>

#include "env/base/words.h"
#include "env/machine/machine.h"

namespace xlaunch {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using AsioError = boost::system::error_code;

Port bind_address(const std::string& address, uint16_t number) {
  asio::io_context context;
  Tcp::socket socket(context);
  AsioError error;
  const Tcp::endpoint endpoint(asio::ip::make_address(address, error), number);
  if (error || socket.open(endpoint.protocol(), error)) return {.error = error};
  ::fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
  // A named port may linger from the last run. A free one must be ours alone.
  socket.set_option(Tcp::socket::reuse_address(number != 0));
  if (endpoint.address().is_v6()) std::ignore = socket.set_option(asio::ip::v6_only(false), error);
  if (socket.bind(endpoint, error)) return {.error = error};
  const uint16_t bound = socket.local_endpoint().port();
  return {.socket = Descriptor(socket.release()), .number = bound};
}

}  // namespace

std::vector<std::string> addresses_of(const std::string& host) {
  if (host.empty()) return {};
  asio::io_context context;
  AsioError unknown;
  std::vector<std::string> addresses;
  for (const auto& entry : Tcp::resolver(context).resolve(host, "0", unknown)) {
    addresses.push_back(entry.endpoint().address().to_string());
  }
  return addresses;
}

std::string interface_of(const std::string& address) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return "";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  for (; list != nullptr; list = list->ifa_next) {
    const int family = list->ifa_addr != nullptr ? list->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    Tcp::endpoint endpoint(family == AF_INET ? Tcp::v4() : Tcp::v6(), 0);
    std::memcpy(endpoint.data(), list->ifa_addr, endpoint.size());
    if (endpoint.address().to_string() == address) return list->ifa_name;
  }
  return "";
}

bool is_this_machine(const std::string& host) {
  // A pod's name in its service may not resolve until the pod is ready.
  if (is_loopback(host) || (host + ".").starts_with(host_name() + ".")) return true;
  return std::ranges::any_of(addresses_of(host), [](const std::string& address) {
    return is_loopback(address) || !interface_of(address).empty();
  });
}

// An abstract socket's name is unique in its network namespace, and is freed when its process ends.
std::optional<Descriptor> claim_name(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  ("xlaunch/" + name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  Descriptor claim(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const bool is_taken =
      ::bind(claim.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 &&
      errno == EADDRINUSE;
  return is_taken ? std::nullopt : std::optional(std::move(claim));
}

Port Port::bind(const std::string& host, uint16_t number) {
  if (host == "localhost") return bind_address("127.0.0.1", number);
  // The resolver knows short forms such as 127.1.
  if (is_loopback(host)) {
    const std::vector<std::string> addresses = addresses_of(host);
    return bind_address(addresses.empty() ? host : addresses.front(), number);
  }
  Port port = bind_address("::", number);
  const bool lacks_ipv6 = port.error && port.error != std::errc::address_in_use;
  return lacks_ipv6 ? bind_address("0.0.0.0", number) : std::move(port);
}

Port Port::take(const std::string& host, uint16_t number) {
  // Ports that others have claimed stay bound meanwhile, so that the kernel offers new ones.
  std::vector<Descriptor> claimed;
  for (;;) {
    Port port = bind(host, number);
    if (port.error) return port;
    if (auto claim = claim_name("port/" + std::to_string(port.number))) {
      port.claim = std::move(*claim);
      return port;
    }
    if (number != 0) return {.error = std::make_error_code(std::errc::address_in_use)};
    claimed.push_back(std::move(port.socket));
  }
}

void Port::listen(int backlog) {
  if (!error && ::listen(socket.get(), backlog) != 0) error.assign(errno, std::generic_category());
}

}  // namespace xlaunch
