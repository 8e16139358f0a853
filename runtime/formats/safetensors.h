#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tensors/dtype.h"
#include "runtime/tensors/shape.h"

namespace xlaunch {

class File;

struct PackedTensor;

// Where a tensor's elements lie.
struct StoredTensor {
  std::filesystem::path file;
  std::string dtype_name;      // as the format spells it: "BF16"
  std::optional<DType> dtype;  // empty for one that cannot be trained, such as "I8"
  Shape shape;
  int64_t offset = 0;  // bytes from the start of the file
  Shape strides;       // in elements; empty if it is row-major, as all are but some pickled ones
  // Of all its elements. Negative if a pickle does not say.
  int64_t bytes = -1;
  // If there are any, the elements are those of these equal tensors, one after another.
  std::vector<StoredTensor> pieces;
  // If set, the file holds codes and scales, and `dtype` is the one that they are expanded to.
  std::shared_ptr<const PackedTensor> packed;
};

using StoredTensors = std::map<std::string, StoredTensor>;

struct TypedTensor {
  TensorShape tensor;
  DType dtype = DType::fp32;
};

// What a clone without Git LFS holds in place of weights.
void refuse_lfs_pointer(std::string_view start, const std::filesystem::path& file);

// Reads only the header. Refuses a file that is damaged, truncated or of another format.
// `offset` is where the content begins, in a file that holds more.
StoredTensors read_safetensors_header(const std::filesystem::path& file, int64_t offset = 0);
// That header's JSON.
std::string read_header_text(const File& file, int64_t offset);

// As the format spells it.
constexpr std::string_view format_name(DType dtype) {
  return dtype == DType::fp32 ? "F32" : dtype == DType::bf16 ? "BF16" : "F16";
}

// What a header says of one tensor.
struct HeaderEntry {
  std::string name;
  std::string dtype_name;
  Shape shape;
  int64_t bytes = 0;
};

// The bytes that precede these tensors' elements, which follow in this order without gaps.
std::string make_safetensors_header(const std::vector<TypedTensor>& tensors);
std::string make_header_of_entries(const std::vector<HeaderEntry>& entries);

}  // namespace xlaunch
