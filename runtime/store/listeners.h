#pragma once

#include <cstddef>
#include <functional>
#include <vector>

// Gloo listens for as long as a group lives, asks nobody who they are, and aborts the process when
// callers have used up its descriptors. It tells neither its socket nor offers to close it.

namespace xlaunch {

// The descriptors on which `open` has begun to listen. `open` returns how many those are, and is
// called again if another thread has opened one meanwhile.
std::vector<int> listeners_opened_by(const std::function<size_t()>& open);

// The kernel drops every later call to this listener. Accepted connections go on.
void shut_out_callers(int listener);

}  // namespace xlaunch
