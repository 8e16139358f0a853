#pragma once

#include <vector>

#include "runtime/formats/weight_files.h"
#include "tests/fuzz/target.h"

namespace xlaunch::test {

// Whatever a reader of weights accepts must be there to read.
inline void check_readable(const StoredTensors& tensors, size_t file_bytes) try {
  for (const auto& [name, tensor] : tensors) {
    const int64_t count = element_count(tensor.shape);
    if (!tensor.dtype) continue;
    const int64_t bytes = count * element_bytes(*tensor.dtype);
    check(count >= 0 && tensor.offset >= 0 && tensor.offset + bytes <= int64_t(file_bytes),
          "a tensor lies within its file");
    std::vector<char> elements(bytes);
    read_stored_elements(tensor, 0, count, elements.data());
  }
} catch (const std::exception& error) {
  check(false, error.what());
}

}  // namespace xlaunch::test
