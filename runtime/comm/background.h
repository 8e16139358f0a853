#pragma once

#include <functional>
#include <memory>

#include "runtime/comm/transport.h"

namespace xlaunch {

// Makes the collectives of a transport that works within the call return at once: a thread takes
// them in order. A rank that comes to one early can then compute, where it would have waited.
//
// The result finishes what was begun before it goes. If an error takes it away, it calls
// `interrupt` instead, which must make a collective in progress throw.
std::unique_ptr<Transport> run_in_background(std::unique_ptr<Transport> transport,
                                             std::function<void()> interrupt);

}  // namespace xlaunch
