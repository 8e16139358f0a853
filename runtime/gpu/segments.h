#pragma once

#include <c10/core/AllocatorConfig.h>

#include <functional>
#include <optional>
#include <string>

#include "env/base/text.h"

namespace xlaunch::gpu {

inline bool are_segments_expandable() {
  return c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
}

// Micro-batches differ in length, which would leave the allocator's fixed segments in unusable
// pieces. So this turns on expandable ones, unless the user has set the allocator up. Some drivers,
// as under WSL2, offer them and then fail at the first use: if `allocate` throws, they are turned
// off again and the cause is returned. It must then succeed without them.
inline std::optional<std::string> prefer_expandable_segments(
    const std::function<void()>& allocate) {
  if (get_variable("PYTORCH_ALLOC_CONF") || get_variable("PYTORCH_CUDA_ALLOC_CONF")) {
    return std::nullopt;
  }
  c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  try {
    allocate();
    return std::nullopt;
  } catch (const c10::Error& error) {
    const std::string text = error.what_without_backtrace();
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:False");
    allocate();
    return text.substr(0, text.find('\n'));
  }
}

}  // namespace xlaunch::gpu
