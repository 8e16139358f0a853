#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "runtime/blocks/block.h"
#include "runtime/blocks/linear.h"
#include "runtime/kernels/attention.h"

namespace xlaunch {

// Causal self-attention within each example, over this rank's share of the heads.
class SelfAttention {
 public:
  SelfAttention(const Scope& scope, const AttentionShape& shape);

  at::Tensor operator()(const Remakeable& x, const TokenBatch& batch, SharedTensors& shared) const {
    return output_(attend(qkv_(x, batch), batch, shared), batch);
  }

 private:
  // The cosines and the sines of a batch's rotary angles. Empty without RoPE.
  using Angles = std::vector<at::Tensor>;

  // May rotate the queries and keys of `qkv` in place, so nothing else may use it.
  at::Tensor attend(const at::Tensor& qkv, const TokenBatch& batch, SharedTensors& shared) const;
  at::Tensor normalize_heads(const at::Tensor& qkv) const;
  Angles angles_of(const TokenBatch& batch, SharedTensors& shared) const;
  void rotate(const at::Tensor& qkv, const Angles& angles, bool inverse) const;

  Linear qkv_;
  Linear output_;
  kernels::Attention options_;
  int64_t block_index_;
  TensorAxis axis_;

  Parameter query_norm_;
  Parameter key_norm_;
  float norm_epsilon_ = 0;

  at::Tensor frequencies_;
  // Interleaved heads are rotated as if each KV head's group were a token of its own.
  int64_t rows_per_token_;
  // Blocks with equal frequencies and rows share their angles under this name.
  std::string angles_name_;
};

}  // namespace xlaunch
