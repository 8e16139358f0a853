#pragma once

#include <string_view>

namespace xlaunch {

// Whether an error's text means that a GPU's memory is used up. Only PyTorch's allocator has an
// exception for that, and not on every card; the driver and each library have their own words.
bool says_gpu_is_full(std::string_view error);

}  // namespace xlaunch
