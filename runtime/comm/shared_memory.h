#pragma once

#include <chrono>
#include <memory>

#include "runtime/comm/group.h"

namespace xlaunch {

// Who moves a collective's bytes: the caller with all of ATen's threads, or one thread beside it.
enum class Copier { caller, background };

// A transport for CPU tensors between processes of one host, several times faster than Gloo's
// loopback sockets. Sums run in rank order, so they repeat exactly.
//
// Collective over `bootstrap`, which must hold the same ranks. Null on every rank if any cannot
// share memory with rank 0, which then says why.
std::unique_ptr<Transport> connect_shared_memory(Group& bootstrap,
                                                 std::chrono::milliseconds timeout, Copier copier);

}  // namespace xlaunch
