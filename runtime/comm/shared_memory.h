#pragma once

#include <chrono>
#include <memory>

#include "runtime/comm/group.h"
#include "runtime/comm/segment.h"

namespace xlaunch {

// Makes the collectives of a transport that works within the call return at once: a thread takes
// them in order. A rank that comes to one early can then compute, where it would have waited.
//
// `segment` is the transport's own. The result finishes what was begun before it goes, unless an
// error takes it away.
std::unique_ptr<Transport> run_in_background(std::unique_ptr<Transport> transport,
                                             Segment& segment);

// Who moves a collective's bytes: the caller with all of ATen's threads, or one thread beside it.
enum class Copier { caller, background };

// A transport for CPU tensors between processes of one host, several times faster than Gloo's
// loopback sockets. Sums run in rank order, so they repeat exactly.
//
// Collective over `bootstrap`, which must hold the same ranks. Null on every rank if any cannot
// share memory with rank 0, which then says why.
std::unique_ptr<Transport> connect_shared_memory(Group& bootstrap,
                                                 std::chrono::milliseconds timeout, Copier copier);

// `group`, whose ranks share a host, over shared memory if it can be had and is not turned off.
// `overlaps` if its callers compute between beginning a collective and waiting for it.
Group prefer_shared_memory(Group group, std::chrono::milliseconds timeout, bool overlaps,
                           Heartbeat* heartbeat);

}  // namespace xlaunch
