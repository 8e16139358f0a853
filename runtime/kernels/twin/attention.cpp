#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>

#include <limits>

#include "runtime/kernels/twin/operators.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels::twin {
namespace {

// One document of n tokens in fp32, with keys and values repeated for every head of their group.
class Document {
 public:
  Document(const at::Tensor& qkv, const Attention& options, size_t index)
      : options_(options),
        index_(index),
        first_(options.offsets[index]),
        length_(options.offsets[index + 1] - first_) {
    const Heads own = heads_of(qkv);
    const int64_t group = options.heads / options.kv_heads;
    queries = own.queries.flatten(1, 2).transpose(0, 1).to(at::kFloat);
    keys = own.keys.transpose(0, 1).to(at::kFloat).repeat_interleave(group, 0);
    values = own.values.transpose(0, 1).to(at::kFloat).repeat_interleave(group, 0);
  }

  Heads heads_of(const at::Tensor& qkv) const {
    return split_heads(qkv.narrow(0, first_, length_), options_);
  }

  // This document's part of [tokens, some heads * head_dim], as a view [some heads, n, head_dim].
  at::Tensor by_head(const at::Tensor& x) const {
    return x.narrow(0, first_, length_)
        .unflatten(1, {x.size(1) / options_.head_dim, options_.head_dim})
        .transpose(0, 1);
  }

  // This document's part of [heads, tokens], as a view [heads, n, 1].
  at::Tensor by_query(const at::Tensor& x) const {
    return x.narrow(1, first_, length_).unsqueeze(2);
  }

  // [heads, n, n], minus infinity where a query may not look.
  at::Tensor scores() const {
    const auto places = at::arange(length_, queries.options().dtype(at::kLong));
    const auto distance = places.unsqueeze(1) - places;
    const auto scores = queries.bmm(keys.mT()).mul_(options_.score_scale());
    if (options_.alibi_slopes.defined()) {
      scores.sub_(options_.alibi_slopes.view({-1, 1, 1}) * distance);
    }
    const int64_t window = options_.window > 0 ? options_.window : length_;
    return scores.masked_fill_((distance < 0).logical_or_(distance >= window),
                               -std::numeric_limits<float>::infinity());
  }

  // What dropout multiplies each weight by; broadcasts to [heads, n, n].
  at::Tensor dropout_factors() const {
    if (options_.dropout == 0) return at::ones({}, queries.options());
    if (options_.dropout >= 1) return at::ones({}, queries.options()).zero_();
    const auto ones = at::ones({length_, length_}, queries.options());
    const auto counters = at::arange(length_, queries.options().dtype(at::kLong)).mul_(length_);
    std::vector<at::Tensor> kept(options_.heads);
    for (int64_t head = 0; head < options_.heads; ++head) {
      const RandomKey key = options_.dropout_keys[index_].fold(options_.first_head + head);
      // The fast dropout rather than its twin, since a GPU trains this way with portable dropout.
      kept[head] = kernels::dropout(ones, {options_.dropout, key, counters});
    }
    return at::stack(kept);
  }

  // [heads, n, head_dim] as [n, kv_heads, heads / kv_heads, head_dim].
  at::Tensor by_group(const at::Tensor& x) const {
    return x.transpose(0, 1).unflatten(1, {options_.kv_heads, options_.heads / options_.kv_heads});
  }

  at::Tensor queries, keys, values;  // [heads, n, head_dim]

 private:
  const Attention& options_;
  size_t index_;
  int64_t first_;
  int64_t length_;
};

}  // namespace

AttentionResult attention(const at::Tensor& qkv, const Attention& options) {
  const int64_t tokens = qkv.size(0);
  AttentionResult result{
      .output = at::empty({tokens, options.heads * options.head_dim}, qkv.options()),
      .logsumexp = at::empty({options.heads, tokens}, qkv.options().dtype(at::kFloat))};
  for (size_t index = 0; index + 1 < options.offsets.size(); ++index) {
    const Document document(qkv, options, index);
    const auto scores = document.scores();
    const auto logsumexp = scores.logsumexp(2, true);
    const auto weights = scores.sub_(logsumexp).exp_().mul_(document.dropout_factors());
    document.by_head(result.output).copy_(weights.bmm(document.values));
    document.by_query(result.logsumexp).copy_(logsumexp);
  }
  return result;
}

at::Tensor attention_backward(const at::Tensor& dy, const at::Tensor& qkv,
                              const AttentionResult& result, const Attention& options) {
  auto grad = at::empty_like(qkv, at::MemoryFormat::Contiguous);
  for (size_t index = 0; index + 1 < options.offsets.size(); ++index) {
    const Document document(qkv, options, index);
    const auto d_output = document.by_head(dy).to(at::kFloat);
    const auto weights = document.scores().sub_(document.by_query(result.logsumexp)).exp_();
    const auto factors = document.dropout_factors();
    const auto d_weights = d_output.bmm(document.values.mT()).mul_(factors);
    const auto expected = (d_output * document.by_head(result.output)).sum(2, true);
    const auto d_scores = d_weights.sub_(expected).mul_(weights).mul_(options.score_scale());

    const Heads own = document.heads_of(grad);
    own.queries.copy_(document.by_group(d_scores.bmm(document.keys)));
    own.keys.copy_(document.by_group(d_scores.mT().bmm(document.queries)).sum(2));
    own.values.copy_(document.by_group(weights.mul_(factors).mT().bmm(d_output)).sum(2));
  }
  return grad;
}

}  // namespace xlaunch::kernels::twin
