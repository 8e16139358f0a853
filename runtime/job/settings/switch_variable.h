#pragma once

#include <string>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

// For an environment variable that turns a feature off. Refuses a value that is no boolean.
inline bool is_left_on(const char* variable) {
  const std::string text = get_variable(variable).value_or("1");
  const auto is_on = parse_boolean(text);
  if (!is_on) refuse("{}={:?}; use 0 or 1", variable, text);
  return *is_on;
}

}  // namespace xlaunch
