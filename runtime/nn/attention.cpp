#include "runtime/nn/attention.h"

#include <ATen/ops/tensor.h>

#include "runtime/kernels/rope.h"
#include "runtime/nn/autograd.h"

namespace xlaunch {

Rotary::Rotary(const at::Tensor& positions, const std::vector<float>& frequencies) {
  const at::Tensor angles =
      positions.to(at::kFloat).outer(at::tensor(frequencies).to(positions.device()));
  cos = angles.cos();
  sin = angles.sin();
}

SelfAttention::SelfAttention(const ModelConfig& config, int64_t layer, const TensorAxis& axis)
    : layer_(layer) {
  options_.heads = config.heads / axis.size;
  options_.kv_heads = config.kv_heads / axis.size;
  options_.head_dim = config.head_dim;
  options_.dropout = config.attention_dropout;
  options_.first_head = axis.rank * options_.heads;
}

at::Tensor SelfAttention::operator()(const at::Tensor& qkv, const Rotary& rotary,
                                     const TokenBatch& batch) const {
  kernels::Attention options = options_;
  options.offsets = batch.offsets;
  if (batch.dropout_keys.empty()) options.dropout = 0;
  for (const RandomKey key : batch.dropout_keys) options.dropout_keys.push_back(key.fold(layer_));

  const int64_t rotated_heads = options.heads + options.kv_heads;
  const at::Tensor rotated = qkv.detach();
  kernels::rotate_heads(rotated, rotated_heads, rotary.cos, rotary.sin, /*inverse=*/false);
  const kernels::AttentionResult result = kernels::attention(rotated, options);
  return with_backward(qkv, result.output, [=](const at::Tensor& dy) {
    at::Tensor dqkv = kernels::attention_backward(dy, rotated, result, options);
    kernels::rotate_heads(dqkv, rotated_heads, rotary.cos, rotary.sin, /*inverse=*/true);
    return dqkv;
  });
}

}  // namespace xlaunch
