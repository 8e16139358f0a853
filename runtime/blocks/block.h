#pragma once

// The half of a block that computes. runtime/job/model/block_shape.h has the other half.

#include <ATen/core/Tensor.h>

#include <any>
#include <map>
#include <memory>
#include <string>
#include <typeindex>
#include <vector>

#include "runtime/blocks/token_batch.h"
#include "runtime/job/model/block_shape.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

// A block's place in the model, where it finds the parameters that its shape names.
struct Scope {
  const Parameters& parameters;
  std::string prefix;
  int64_t index = 0;

  const Parameter& parameter(const std::string& name) const {
    return parameters.by_name.at(prefix + name);
  }
};

// What blocks leave for later ones, under names that they agree on. It lasts from a micro-batch's
// forward pass to the end of its backward pass, and lies outside autograd; handed.h
// brings gradients back.
using SharedTensors = std::map<std::string, std::vector<at::Tensor>>;

class Block {
 public:
  virtual ~Block() = default;

  // `x` and the result are [tokens, hidden_size]. Recomputation calls it a second time, and must
  // get the same result. Only the last block's batch can have `read_tokens`; the other rows of its
  // result may then be any finite values.
  virtual at::Tensor operator()(const at::Tensor& x, const TokenBatch& batch,
                                SharedTensors& shared) const = 0;
};

// Defining one outside any function gives a kind of block its equations:
//
//   const BlockKind parallel = BlockKind::of<ParallelLayerShape, ParallelLayer>();
class BlockKind {
 public:
  // `Equations` is a Block that is constructed from a Scope and a `KindShape`.
  template <class KindShape, class Equations>
  static BlockKind of() {
    return {typeid(KindShape),
            [](const Scope& scope, const std::any& kind) -> std::unique_ptr<Block> {
              return std::make_unique<Equations>(scope, std::any_cast<const KindShape&>(kind));
            }};
  }

  // The equations of the model's block `index`.
  static std::unique_ptr<Block> build(const BlockShape& shape, int64_t index,
                                      const Parameters& parameters);

 private:
  using Build = std::unique_ptr<Block>(const Scope& scope, const std::any& kind);

  BlockKind(std::type_index shape, Build* equations);
  static std::map<std::type_index, Build*>& by_shape();
};

}  // namespace xlaunch
