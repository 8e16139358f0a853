#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "env/base/file.h"

namespace xlaunch {

// In numbers, the best first. Empty if `host` is unknown. Blocks on the name service.
std::vector<std::string> addresses_of(const std::string& host);

// The network interface that has this address; empty if none has.
std::string interface_of(const std::string& address);

// Whether `host` is one of this machine's names or addresses. Blocks on the name service.
bool is_this_machine(const std::string& host);

// Takes a name among this machine's launchers, for as long as the descriptor is open. Empty if
// another has it.
std::optional<Descriptor> claim_name(const std::string& name);

// A TCP port of this machine.
struct Port {
  // Why the port cannot be had, if so.
  std::error_code error;
  Descriptor socket;
  uint16_t number = 0;
  // Keeps other launchers off the port while the socket is closed and no worker has bound it yet.
  Descriptor claim;

  // Binds `host` alone if it is written as a loopback address, and otherwise every address: a
  // machine's own name often resolves to 127.0.1.1 there and nowhere else. Port 0 is any free one.
  static Port bind(const std::string& host, uint16_t number);
  // Binds and claims a port that no other launcher has claimed for its workers.
  static Port take(const std::string& host, uint16_t number);

  // Sets `error` if it fails.
  void listen(int backlog);
};

}  // namespace xlaunch
