#pragma once

namespace xlaunch {

// Whether what goes to this descriptor may be coloured: it is a terminal, and not a dumb one, and
// NO_COLOR is not set.
bool wants_color(int descriptor);

}  // namespace xlaunch
