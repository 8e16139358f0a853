#pragma once

// For the sources of this folder only, since Asio is slow to compile.

#include <sys/socket.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <string>

#include "env/net/loop.h"

namespace xlaunch {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using AsioError = boost::system::error_code;

struct Loop::State {
  asio::io_context context{1};
};

// In numbers. An IPv4 address reads as one even on an IPv6 socket.
inline std::string host_of(const Tcp::endpoint& endpoint) {
  const asio::ip::address address = endpoint.address();
  if (!address.is_v6() || !address.to_v6().is_v4_mapped()) return address.to_string();
  return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).to_string();
}

// Asio's own open() lacks SOCK_CLOEXEC, and so would leak the socket into children.
inline AsioError open_socket(Tcp::socket& socket, const Tcp& protocol) {
  const int fd = ::socket(protocol.family(), SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return {errno, boost::system::system_category()};
  socket.assign(protocol, fd);
  return {};
}

}  // namespace xlaunch
