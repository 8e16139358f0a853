#include "runtime/blocks/attention.h"

#include <ATen/ops/tensor.h>

#include <cmath>

#include "runtime/blocks/autograd.h"
#include "runtime/kernels/rope.h"

namespace xlaunch {

Positions::Positions(const ModelConfig& config, const TensorAxis& axis, c10::Device device)
    : rows_per_token_(config.interleaved_qkv ? config.kv_heads / axis.size : 1) {
  if (!config.rope_frequencies.empty()) {
    frequencies_ = at::tensor(config.rope_frequencies).to(device);
  }
  if (!config.alibi_slopes.empty()) {
    alibi_slopes_ = at::tensor(config.alibi_slopes).chunk(axis.size)[axis.rank].to(device);
  }
}

Angles Positions::angles(const TokenBatch& batch) const {
  if (!frequencies_.defined()) return {};
  const at::Tensor rows = batch.positions.unsqueeze(1).expand({-1, rows_per_token_}).flatten();
  const at::Tensor angles = rows.outer(frequencies_);
  return {angles.cos(), angles.sin()};
}

SelfAttention::SelfAttention(const ModelConfig& config, const Parameters& parameters, int64_t layer,
                             const Positions& positions)
    : layer_(layer), axis_(parameters.axis), norm_epsilon_(config.norm_epsilon) {
  options_.heads = config.heads / axis_.size;
  options_.kv_heads = config.kv_heads / axis_.size;
  options_.head_dim = config.head_dim;
  options_.dropout = config.attention_dropout;
  options_.first_head = axis_.rank * options_.heads;
  options_.window = config.windows.empty() ? 0 : config.windows[layer];
  options_.alibi_slopes = positions.alibi_slopes();
  options_.scale = config.score_gain / std::sqrt(static_cast<double>(config.head_dim)) /
                   (config.scores_shrink_with_depth ? static_cast<double>(layer + 1) : 1);
  options_.interleaved = config.interleaved_qkv;

  const DecoderNames& names = config.names;
  if (names.query_norm.empty()) return;
  query_norm_ = parameters.by_name.at(names.layer(layer) + names.query_norm + ".weight");
  key_norm_ = parameters.by_name.at(names.layer(layer) + names.key_norm + ".weight");
}

at::Tensor SelfAttention::operator()(const at::Tensor& qkv, const Angles& angles,
                                     const TokenBatch& batch) const {
  kernels::Attention options = options_;
  options.offsets = batch.offsets;
  if (batch.dropout_keys.empty()) options.dropout = 0;
  for (const RandomKey key : batch.dropout_keys) options.dropout_keys.push_back(key.fold(layer_));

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

void SelfAttention::rotate(const at::Tensor& qkv, const Angles& angles, bool inverse) const {
  if (!angles.cos.defined()) return;
  const int64_t groups = options_.interleaved ? options_.kv_heads : 1;
  kernels::rotate_heads(qkv.view({qkv.size(0) * groups, qkv.size(1) / groups}),
                        (options_.heads + options_.kv_heads) / groups, angles.cos, angles.sin,
                        inverse);
}

}  // namespace xlaunch
