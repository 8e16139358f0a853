#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/gguf/elements.h"
#include "runtime/tensors/shape.h"

namespace xlaunch::gguf {

// Every tensor begins at a multiple of this.
inline constexpr int64_t alignment = 32;

// The start of a file, of version 3: its keys with their values, and the list of its tensors.
class Header {
 public:
  void add_text(std::string_view key, std::string_view text);
  void add_count(std::string_view key, int64_t count);
  void add_real(std::string_view key, double value);
  void add_truth(std::string_view key, bool value);
  void add_list(std::string_view key, const std::vector<std::string>& texts);
  void add_list(std::string_view key, const std::vector<float>& values);
  void add_list(std::string_view key, const std::vector<int32_t>& values);
  // In the order of their elements in the file.
  void add_tensor(std::string_view name, const Shape& shape, ElementType type);

  // With the padding that leads to the first tensor.
  std::string bytes() const;

 private:
  void begin_value(std::string_view key, uint32_t type);

  std::string values_;
  std::string tensors_;
  uint64_t value_count_ = 0;
  uint64_t tensor_count_ = 0;
  int64_t next_offset_ = 0;
};

struct TensorPlace {
  ElementType type = ElementType::f32;
  int64_t elements = 1;
  // From the start of the file.
  int64_t offset = 0;
};

// Refuses a file that a Header did not begin, or that ends too soon.
std::map<std::string, TensorPlace> find_tensors(std::string_view file, std::string_view name);

}  // namespace xlaunch::gguf
