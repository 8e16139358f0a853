#include "runtime/blocks/gemma4/sharing_attention.h"

#include <ATen/ops/cat.h>

#include <vector>

#include "runtime/blocks/attention.h"
#include "runtime/blocks/autograd.h"
#include "runtime/blocks/decoding.h"
#include "runtime/blocks/handed.h"
#include "runtime/kernels/norm.h"

namespace xlaunch {

SharingAttention::SharingAttention(const Scope& scope, const SharingAttentionShape& shape)
    : qkv_(scope, shape.attention.qkv),
      output_(scope, shape.attention.output),
      takes_up_(shape.projects == SharingAttentionShape::Projects::queries),
      shared_as_(shape.shared_as),
      cache_name_(shared_as_.empty() ? scope.prefix + shape.attention.qkv.name : shared_as_),
      query_weight_(scope.parameter(shape.attention.head_norms->query + ".weight")),
      key_weight_(takes_up_ ? Parameter()
                            : scope.parameter(shape.attention.head_norms->key + ".weight")),
      value_weight_{query_weight_.value.new_ones({shape.attention.head_dim})},
      epsilon_(shape.attention.head_norms->epsilon),
      axis_(scope.parameters.axis),
      options_(attention_options(scope, shape.attention)),
      widths_(shape.attention.qkv.modules.size(), options_.kv_heads * options_.head_dim),
      block_index_(scope.index),
      rope_(shape.attention.rope, options_.head_dim, query_weight_.value.device()) {
  widths_.front() = options_.heads * options_.head_dim;
}

at::Tensor SharingAttention::operator()(const Remakeable& x, const TokenBatch& batch,
                                        SharedTensors& shared) const {
  const Rope::Angles angles = rope_.angles_of(batch, shared);
  const std::vector<at::Tensor> parts = qkv_(x, batch).split_with_sizes(widths_, 1);
  const at::Tensor queries = prepare(parts[0], query_weight_, angles);
  if (takes_up_) return output_(attend(queries, take_up(shared, shared_as_), batch), batch);

  const at::Tensor keys_and_values = at::cat(
      {prepare(parts[1], key_weight_, angles), prepare(parts.back(), value_weight_, {})}, 1);
  const at::Tensor y = output_(attend(queries, keys_and_values, batch), batch);
  return shared_as_.empty() ? y : hand_on(shared, shared_as_, keys_and_values, y);
}

at::Tensor SharingAttention::prepare(const at::Tensor& x, const Parameter& weight,
                                     const Rope::Angles& angles) const {
  const int64_t heads = x.size(1) / options_.head_dim;
  const auto by_head = [this, heads](const at::Tensor& rows) {
    return rows.view({rows.size(0) * heads, options_.head_dim});
  };
  const at::Tensor input = x.detach().contiguous();
  const at::Tensor y = kernels::rms_norm(by_head(input), weight.value, epsilon_).view_as(input);
  rope_.rotate(y, heads, angles, /*inverse=*/false);
  return with_backward(x, y, [=, this, &weight](const at::Tensor& dy) {
    rope_.rotate(dy, heads, angles, /*inverse=*/true);
    // Every rank holds the weight whole, but sees only its own heads.
    const bool sums = weight.grad.defined() && axis_.size > 1;
    const at::Tensor grad = sums ? weight.grad.new_zeros(weight.grad.sizes()) : weight.grad;
    const at::Tensor dx =
        kernels::rms_norm_backward(by_head(dy), by_head(input), weight.value, epsilon_, grad);
    if (sums) {
      axis_.sum(grad);
      weight.grad.add_(grad);
    }
    return dx.view_as(input);
  });
}

at::Tensor SharingAttention::attend(const at::Tensor& queries, const at::Tensor& keys_and_values,
                                    const TokenBatch& batch) const {
  const at::Tensor joined = at::cat({queries, keys_and_values}, 1);
  if (batch.decoding) return batch.decoding->attend(cache_name_, joined, options_);
  const Mixed attended = attend_examples(joined.detach(), options_, batch, block_index_);
  return with_backward(joined, attended.output, attended.backward);
}

}  // namespace xlaunch
