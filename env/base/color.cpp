#include "env/base/color.h"

#include <unistd.h>

#include "env/base/text.h"

namespace xlaunch {

bool wants_color(int descriptor) {
  return ::isatty(descriptor) != 0 && !get_variable("NO_COLOR") && get_variable("TERM") != "dumb";
}

}  // namespace xlaunch
