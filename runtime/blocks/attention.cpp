#include "runtime/blocks/attention.h"

#include <ATen/ops/tensor.h>
#include <fmt/ranges.h>

#include <cmath>

#include "runtime/blocks/autograd.h"
#include "runtime/kernels/norm.h"
#include "runtime/kernels/rows.h"

namespace xlaunch {

SelfAttention::SelfAttention(const Scope& scope, const AttentionShape& shape)
    : qkv_(scope, shape.qkv),
      output_(scope, shape.output),
      block_index_(scope.index),
      axis_(scope.parameters.axis),
      rows_per_token_(shape.interleaved ? shape.kv_heads / axis_.size : 1),
      angles_name_(fmt::format("angles {} {}", rows_per_token_, shape.rope_frequencies)) {
  options_ = {.heads = shape.heads / axis_.size,
              .kv_heads = shape.kv_heads / axis_.size,
              .head_dim = shape.head_dim,
              .dropout = shape.dropout,
              .first_head = axis_.rank * shape.heads / axis_.size,
              .window = shape.window,
              .scale = shape.score_gain / std::sqrt(static_cast<double>(shape.head_dim)),
              .interleaved = shape.interleaved};
  const c10::Device device = scope.parameter(shape.qkv.name + ".weight").value.device();
  if (!shape.rope_frequencies.empty()) frequencies_ = at::tensor(shape.rope_frequencies).to(device);
  if (!shape.alibi_slopes.empty()) {
    options_.alibi_slopes = at::tensor(shape.alibi_slopes).chunk(axis_.size)[axis_.rank].to(device);
  }
  if (shape.head_norms) {
    query_norm_ = scope.parameter(shape.head_norms->query + ".weight");
    key_norm_ = scope.parameter(shape.head_norms->key + ".weight");
    norm_epsilon_ = shape.head_norms->epsilon;
  }
}

at::Tensor SelfAttention::attend(const at::Tensor& qkv, const TokenBatch& batch,
                                 SharedTensors& shared) const {
  kernels::Attention options = options_;
  options.offsets = batch.offsets;
  if (batch.dropout_keys.empty()) options.dropout = 0;
  for (const RandomKey key : batch.dropout_keys) {
    options.dropout_keys.push_back(key.fold(block_index_));
  }

  const Angles angles = angles_of(batch, shared);
  const at::Tensor input = query_norm_.value.defined() ? normalize_heads(qkv) : qkv;
  const at::Tensor rotated = input.detach();
  rotate(rotated, angles, /*inverse=*/false);
  const kernels::AttentionResult result = kernels::attention(rotated, options);
  return with_backward(input, result.output, [=, this](const at::Tensor& dy) {
    at::Tensor dqkv = kernels::attention_backward(dy, rotated, result, options);
    rotate(dqkv, angles, /*inverse=*/true);
    return dqkv;
  });
}

at::Tensor SelfAttention::normalize_heads(const at::Tensor& qkv) const {
  const at::Tensor input = qkv.detach();
  const kernels::HeadNorms norms{options_.heads, options_.kv_heads, query_norm_.value,
                                 key_norm_.value, norm_epsilon_};
  // The gradient comes straight from attention's backward pass, so it may be overwritten.
  const auto backward = [this, input, norms](const at::Tensor& grad) {
    if (axis_.size == 1 || (!query_norm_.grad.defined() && !key_norm_.grad.defined())) {
      kernels::rms_norm_heads_backward(grad, input, norms, query_norm_.grad, key_norm_.grad);
      return grad;
    }
    // Every rank holds these weights whole, but sees only its own heads.
    const at::Tensor sums =
        grad.new_zeros({2, options_.head_dim}, grad.options().dtype(at::kFloat));
    kernels::rms_norm_heads_backward(grad, input, norms, sums[0], sums[1]);
    axis_.sum(sums);
    if (query_norm_.grad.defined()) query_norm_.grad.add_(sums[0]);
    if (key_norm_.grad.defined()) key_norm_.grad.add_(sums[1]);
    return grad;
  };
  return with_backward(qkv, kernels::rms_norm_heads(input, norms), backward);
}

SelfAttention::Angles SelfAttention::angles_of(const TokenBatch& batch,
                                               SharedTensors& shared) const {
  Angles& angles = shared[angles_name_];
  if (angles.empty() && frequencies_.defined()) {
    const at::Tensor rows = batch.positions.unsqueeze(1).expand({-1, rows_per_token_}).flatten();
    const at::Tensor radians = rows.outer(frequencies_);
    angles = {radians.cos(), radians.sin()};
  }
  return angles;
}

void SelfAttention::rotate(const at::Tensor& qkv, const Angles& angles, bool inverse) const {
  if (angles.empty()) return;
  kernels::rotate_heads(qkv.view({qkv.size(0) * rows_per_token_, qkv.size(1) / rows_per_token_}),
                        (options_.heads + options_.kv_heads) / rows_per_token_, angles[0],
                        angles[1], inverse);
}

}  // namespace xlaunch
