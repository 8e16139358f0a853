#pragma once

#include "env/base/error.h"

namespace xlaunch::hub {

// Neither the Hub nor the cache has what was asked for.
class Unavailable : public Refusal {
 public:
  template <class... Args>
  explicit Unavailable(fmt::format_string<Args...> format, Args&&... args)
      : Refusal(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace xlaunch::hub
