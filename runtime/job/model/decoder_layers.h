#pragma once

// The kinds of block that join attention and an MLP. runtime/blocks/decoder_layers.h has their
// equations.

#include <optional>

#include "runtime/job/model/block_shape.h"

namespace xlaunch {

// h = x + attention(norm(x));  y = h + mlp(norm(h))
// `Mixer` is the part that joins a token to earlier ones, and `FeedForward` works on each alone.
template <class Mixer, class FeedForward>
struct PreNormLayerShape {
  void declare(BlockShape& block) const {
    attention_norm.declare(block);
    mlp_norm.declare(block);
    attention.declare(block);
    mlp.declare(block);
    block.kept.whole += 2 * block.hidden_size;  // x and h
    block.has_tiles = true;
    block.is_noisy |= attention_dropout > 0 || mlp_dropout > 0;
  }

  NormShape attention_norm;
  Mixer attention;
  NormShape mlp_norm;
  FeedForward mlp;
  // Of each branch's output.
  float attention_dropout = 0;
  float mlp_dropout = 0;
  // The branches are added to norm(x) and norm(h), in place of x and h.
  bool adds_to_normed = false;
};

using SequentialLayerShape = PreNormLayerShape<AttentionShape, MlpShape>;

// h = x + norm(attention(norm(x)));  y = h + norm(mlp(norm(h)))
// The norms before the branches are optional.
struct SandwichLayerShape {
  void declare(BlockShape& block) const {
    if (before_attention) before_attention->declare(block);
    if (before_mlp) before_mlp->declare(block);
    after_attention.declare(block);
    after_mlp.declare(block);
    // The sums that follow those two keep nothing of them.
    block.cheap.whole -= 2 * block.hidden_size;
    attention.declare(block);
    mlp.declare(block);
    block.kept.whole += 4 * block.hidden_size;  // x, h, and each branch's output
    block.has_tiles = true;
  }

  std::optional<NormShape> before_attention;
  AttentionShape attention;
  NormShape after_attention;
  std::optional<NormShape> before_mlp;
  MlpShape mlp;
  NormShape after_mlp;
};

// y = x + attention(norm(x)) + mlp(norm(x))
struct ParallelLayerShape {
  void declare(BlockShape& block) const {
    attention_norm.declare(block);
    if (mlp_norm) mlp_norm->declare(block);
    if (!mlp_norm) block.cheap.whole += block.hidden_size;
    attention.declare(block);
    mlp.declare(block);
    block.kept.whole += block.hidden_size;  // x
    block.has_tiles = true;
    block.is_noisy |= dropout > 0;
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
