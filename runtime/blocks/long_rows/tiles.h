#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

#include "runtime/blocks/block.h"

namespace xlaunch {

// Runs a layer's tail: all that follows its mixer, and so works on each token alone. It leaves out
// the tokens that the batch does not read, and takes many tokens a tile at a time. A layer that is
// recomputed then holds the activations of only one tile, and computes nothing a third time.
class LayerTail {
 public:
  // From the residual stream and the mixer's output to the layer's, for some tokens. It may be
  // called in the backward pass.
  using Equations = std::function<at::Tensor(const at::Tensor& stream, at::Tensor mixed,
                                             const TokenBatch& batch)>;

  // If the layer `goes_on` with the result, recomputation needs its values too.
  explicit LayerTail(const Scope& scope, bool goes_on = false)
      : tile_tokens_(scope.parameters.tile_tokens), goes_on_(goes_on) {}

  at::Tensor operator()(const at::Tensor& stream, at::Tensor mixed, const TokenBatch& batch,
                        const Equations& equations) const;

 private:
  at::Tensor in_tiles(const at::Tensor& stream, at::Tensor mixed, const TokenBatch& batch,
                      const Equations& equations) const;

  int64_t tile_tokens_;
  bool goes_on_;
};

}  // namespace xlaunch
