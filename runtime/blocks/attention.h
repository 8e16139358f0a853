#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "runtime/blocks/token_batch.h"
#include "runtime/kernels/attention.h"
#include "runtime/kernels/norm.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

// The angles of a batch's rotary positions, which all layers share. Undefined without RoPE.
struct Angles {
  at::Tensor cos;
  at::Tensor sin;
};

// What attention knows of positions, for this rank's heads. It stays on the device.
class Positions {
 public:
  Positions(const ModelConfig& config, const TensorAxis& axis, c10::Device device);

  Angles angles(const TokenBatch& batch) const;
  const at::Tensor& alibi_slopes() const { return alibi_slopes_; }

 private:
  at::Tensor frequencies_;
  at::Tensor alibi_slopes_;
  // Interleaved heads are rotated as if each KV head's group were a token of its own.
  int64_t rows_per_token_;
};

// Causal self-attention within each example, over this rank's share of the heads.
class SelfAttention {
 public:
  SelfAttention(const ModelConfig& config, const Parameters& parameters, int64_t layer,
                const Positions& positions);

  // May rotate the queries and keys of `qkv` in place, so nothing else may use it.
  at::Tensor operator()(const at::Tensor& qkv, const Angles& angles, const TokenBatch& batch) const;

 private:
  at::Tensor normalize_heads(const at::Tensor& qkv) const;
  void rotate(const at::Tensor& qkv, const Angles& angles, bool inverse) const;

  kernels::Attention options_;
  int64_t layer_;
  TensorAxis axis_;
  Parameter query_norm_;
  Parameter key_norm_;
  float norm_epsilon_;
};

}  // namespace xlaunch
