#pragma once

#include <cstdint>
#include <string_view>

namespace xlaunch {

enum class DType { fp32, bf16, fp16 };

constexpr int64_t element_bytes(DType dtype) {
  return dtype == DType::fp32 ? 4 : 2;
}

constexpr std::string_view name_of(DType dtype) {
  return dtype == DType::fp32 ? "fp32" : dtype == DType::bf16 ? "bf16" : "fp16";
}

}  // namespace xlaunch
