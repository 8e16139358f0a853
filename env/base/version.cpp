#include "env/base/version.h"

namespace xlaunch {

std::string_view version() {
  return XLAUNCH_VERSION;
}

}  // namespace xlaunch
