#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tensors/dtype.h"
#include "runtime/tensors/shape.h"

namespace xlaunch {

// Where a tensor's elements lie.
struct StoredTensor {
  std::filesystem::path file;
  std::string dtype_name;      // as the format spells it: "BF16"
  std::optional<DType> dtype;  // empty for one that cannot be trained, such as "I8"
  Shape shape;
  int64_t offset = 0;  // bytes from the start of the file
  Shape strides;       // in elements; empty if it is row-major, as all are but some pickled ones
};

using StoredTensors = std::map<std::string, StoredTensor>;

struct TypedTensor {
  TensorShape tensor;
  DType dtype = DType::fp32;
};

// What a clone without Git LFS holds in place of weights.
void refuse_lfs_pointer(std::string_view start, const std::filesystem::path& file);

// Reads only the header. Refuses a file that is damaged, truncated or of another format.
StoredTensors read_safetensors_header(const std::filesystem::path& file);

// The bytes that precede these tensors' elements, which follow in this order without gaps.
std::string make_safetensors_header(const std::vector<TypedTensor>& tensors);

}  // namespace xlaunch
