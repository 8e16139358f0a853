#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "runtime/tensors/dtype.h"

namespace xlaunch {

// The value of a stored element: a float, or the bits of one of the 16-bit types.
template <class Element>
double widen(Element value, DType dtype) {
  if constexpr (std::is_same_v<Element, float>) {
    return value;
  } else if (dtype == DType::bf16) {
    return std::bit_cast<float>(uint32_t{value} << 16);
  } else {
    return static_cast<double>(std::bit_cast<_Float16>(value));
  }
}

}  // namespace xlaunch
