#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "runtime/blocks/autograd.h"
#include "runtime/blocks/block.h"
#include "runtime/blocks/head_norms.h"
#include "runtime/blocks/linear.h"
#include "runtime/blocks/rope.h"
#include "runtime/kernels/attention.h"

namespace xlaunch {

// The kernel's options for this rank's share of the heads.
kernels::Attention attention_options(const Scope& scope, const AttentionShape& shape);

// The kernel over a batch's examples, outside autograd. `backward` refers to the batch.
Mixed attend_examples(const at::Tensor& qkv, const kernels::Attention& options,
                      const TokenBatch& batch, int64_t block_index);

// Causal self-attention within each example, over this rank's share of the heads.
class SelfAttention {
 public:
  SelfAttention(const Scope& scope, const AttentionShape& shape);

  at::Tensor operator()(const Remakeable& x, const TokenBatch& batch, SharedTensors& shared) const;

 private:
  // May rotate the queries and keys of `qkv` in place, so nothing else may use it.
  at::Tensor attend(const at::Tensor& qkv, const TokenBatch& batch, SharedTensors& shared) const;
  // Returns qkv without the gates, and their sigmoid [tokens, heads * head_dim].
  TensorPair take_gates(const at::Tensor& projected) const;

  Linear qkv_;
  Linear output_;
  TensorAxis axis_;
  kernels::Attention options_;
  int64_t block_index_;
  std::string cache_name_;
  bool is_gated_;
  std::optional<QueryKeyNorms> norms_;
  Parameter sinks_;
  // Interleaved heads are rotated as if each KV head's group were a token of its own.
  int64_t rows_per_token_;
  Rope rope_;
};

}  // namespace xlaunch
