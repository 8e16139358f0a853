#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "env/base/file.h"
#include "env/base/words.h"
#include "env/machine/machine.h"

namespace xlaunch {

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  static Address local_of(int socket);
  static Address peer_of(int socket);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  // In numbers. An IPv4 address reads as one even on an IPv6 socket.
  std::string host() const;
  uint16_t port() const;
};

// Empty if `host` is unknown. Blocks on the name service, unless `numeric_only`.
std::vector<Address> resolve(const std::string& host, uint16_t port, bool numeric_only = false);

// The network interface that has this address; empty if none has.
std::string interface_of(const std::string& numeric_host);

// Whether `host` is one of this machine's names or addresses. Blocks on the name service.
bool is_this_machine(const std::string& host);

// Takes a name among this machine's launchers, for as long as the descriptor is open. Empty if
// another has it.
std::optional<Descriptor> claim_name(const std::string& name);

// A TCP port that no other program has, and no other launcher has promised to its workers.
struct Port {
  // Bound, but not listening. Empty, with errno set, if the port cannot be had.
  Descriptor socket;
  // Keeps other launchers off the port while the socket is closed and no worker has bound it yet.
  Descriptor claim;

  // At a loopback address, or at every address if `loopback` is empty. Any free one for 0.
  static Port take(const std::string& loopback, uint16_t number);
};

}  // namespace xlaunch
