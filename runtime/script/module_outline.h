#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "env/base/json.h"
#include "runtime/job/model/model_config.h"

namespace xlaunch {

struct OutlinedTensor {
  std::string name;
  // Of a quantised matrix, that of its values.
  Shape shape;
  int64_t bytes = 0;
  // Empty for any other type, which only a frozen tensor can have.
  std::optional<DType> dtype;
  bool is_trained = false;
  // The engine takes a buffer only as a constant of a native block.
  bool is_buffer = false;
  // Empty outside the repeated blocks, and for a tensor that several of them share.
  std::optional<int64_t> block;
};

// A torch.nn.Module without its storage, and how its script is going to use it.
struct ModuleOutline {
  static ModuleOutline parse(const Json& json);

  // For the module's own forward: a stage for each block, between two that share all the rest.
  // Every tensor is flat and keeps its type; a frozen one is so many words of fp32's size.
  ModelShape shape() const;
  // About what its own forward keeps of a token for the backward pass, from its matrices' sizes.
  int64_t token_bytes() const;

  std::string name;
  std::vector<OutlinedTensor> tensors;
  int64_t blocks = 0;
  // Set if native blocks compute the same from the same tensors. Otherwise the reason why not.
  std::optional<ModelConfig> native;
  std::string why_not_native;
  std::optional<DType> autocast;
  // In a micro-batch, or 0 if the script has not shown that yet.
  int64_t tokens = 0;
  bool recomputes = false;
  bool accumulates = false;
};

}  // namespace xlaunch
