#pragma once

// The kinds of block that join attention and an MLP. runtime/blocks/decoder_layers.cpp has their
// equations.

#include <optional>

#include "runtime/job/model/block_shape.h"

namespace xlaunch {

// h = x + attention(norm(x));  y = h + mlp(norm(h))
struct SequentialLayerShape {
  void declare(BlockShape& block) const {
    attention_norm.declare(block);
    mlp_norm.declare(block);
    attention.declare(block);
    mlp.declare(block);
    block.kept.whole += 2 * block.hidden_size;  // x and h
  }

  NormShape attention_norm;
  AttentionShape attention;
  NormShape mlp_norm;
  MlpShape mlp;
  // Of each branch's output.
  float attention_dropout = 0;
  float mlp_dropout = 0;
  // The branches are added to norm(x) and norm(h), in place of x and h.
  bool adds_to_normed = false;
};

// y = x + attention(norm(x)) + mlp(norm(x))
struct ParallelLayerShape {
  void declare(BlockShape& block) const {
    attention_norm.declare(block);
    if (mlp_norm) mlp_norm->declare(block);
    attention.declare(block);
    mlp.declare(block);
    block.kept.whole += block.hidden_size;  // x
  }

  NormShape attention_norm;
  AttentionShape attention;
  // Without it, the MLP reads attention's norm.
  std::optional<NormShape> mlp_norm;
  MlpShape mlp;
  // Of the sum of both branches.
  float dropout = 0;
};

}  // namespace xlaunch
