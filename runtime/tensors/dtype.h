#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace xlaunch {

enum class DType { fp32, bf16, fp16 };

constexpr int64_t element_bytes(DType dtype) {
  return dtype == DType::fp32 ? 4 : 2;
}

constexpr std::string_view name_of(DType dtype) {
  return dtype == DType::fp32 ? "fp32" : dtype == DType::bf16 ? "bf16" : "fp16";
}

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return std::nullopt;
}

}  // namespace xlaunch
