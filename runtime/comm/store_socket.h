#pragma once

#include <chrono>
#include <string>

#include "env/file.h"

namespace xlaunch {

// A listening socket for the store: on `host` alone if that is a loopback address, else on all.
// Left to itself, c10d would listen on every address even for a one-node job.
Descriptor listen_for_store(const std::string& host, int port);

// Waits until the store accepts connections, and returns this machine's address on the way to it.
// c10d's own retries would sleep for half a second and more.
std::string await_store(const std::string& host, int port, std::chrono::milliseconds timeout);

}  // namespace xlaunch
