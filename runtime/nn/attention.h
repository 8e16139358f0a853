#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "runtime/kernels/attention.h"
#include "runtime/nn/parameter.h"
#include "runtime/nn/token_batch.h"

namespace xlaunch {

// The angles of a batch's rotary positions, which all layers share.
struct Rotary {
  Rotary(const at::Tensor& positions, const std::vector<float>& frequencies);

  at::Tensor cos;
  at::Tensor sin;
};

// Causal self-attention within each example, over this rank's share of the heads.
class SelfAttention {
 public:
  SelfAttention(const ModelConfig& config, int64_t layer, const TensorAxis& axis);

  // Rotates the queries and keys of `qkv` in place, so nothing else may use it.
  at::Tensor operator()(const at::Tensor& qkv, const Rotary& rotary, const TokenBatch& batch) const;

 private:
  kernels::Attention options_;
  int64_t layer_;
};

}  // namespace xlaunch
