#pragma once

#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>

#include "env/base/file.h"

namespace xlaunch {

// The workers' store does not answer, which is its host's fault rather than this rank's.
class StoreLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A listening socket for the store: on `host` alone if that is a loopback address, else on all.
Descriptor listen_for_store(const std::string& host, int port);

// Connects again and again, until the store accepts and `is_usable` likes the connection.
Descriptor await_store(const std::string& host, int port, std::chrono::milliseconds timeout,
                       const std::function<bool(const Descriptor&)>& is_usable = {});

// This machine's address on a connection.
std::string local_address_of(const Descriptor& socket);

}  // namespace xlaunch
