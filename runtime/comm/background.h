#pragma once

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

}  // namespace xlaunch
