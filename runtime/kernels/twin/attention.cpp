#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "runtime/kernels/twin/operators.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels::twin {
namespace {

// Some consecutive queries of a document, and the keys that any of them sees.
struct Band {
  // Their parts of [heads, n, ...], as views.
  at::Tensor of_queries(const at::Tensor& x) const { return x.slice(1, first_query, end); }
  at::Tensor of_keys(const at::Tensor& x) const { return x.slice(1, first_key, end); }

  int64_t first_query;
  int64_t first_key;
  int64_t end;
};

// One document of n tokens in fp32, with keys and values repeated for every head of their group.
class Document {
 public:
  Document(const at::Tensor& qkv, const Attention& options, size_t index)
      : options_(options),
        index_(index),
        first_(options.offsets[index]),
        length_(options.offsets[index + 1] - first_),
        idle_(options.idle_queries.empty() ? 0 : options.idle_queries[index]) {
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

  // A GPU trains this way where its fused kernels cannot, so only one band's scores exist at once.
  std::vector<Band> bands() const {
    constexpr int64_t most_scores = 1 << 24;
    const int64_t height =
        std::clamp<int64_t>(most_scores / (options_.heads * reach()), 1, most_band_queries);
    std::vector<Band> all;
    all.reserve(length_ / height + 1);
    for (int64_t first = idle_; first < length_; first += height) {
      all.push_back(
          {first, std::max<int64_t>(first + 1 - window(), 0), std::min(first + height, length_)});
    }
    return all;
  }

  // [heads, the band's queries, its keys], minus infinity where a query may not look.
  at::Tensor scores(const Band& band) const {
    const auto distance =
        places(band.first_query, band.end).unsqueeze(1) - places(band.first_key, band.end);
    const auto scores =
        band.of_queries(queries).bmm(band.of_keys(keys).mT()).mul_(options_.score_scale());
    if (const float cap = options_.soft_cap; cap != 0) scores.div_(cap).tanh_().mul_(cap);
    if (options_.alibi_slopes.defined()) {
      scores.sub_(options_.alibi_slopes.view({-1, 1, 1}) * distance);
    }
    return scores.masked_fill_((distance < 0).logical_or_(distance >= window()),
                               -std::numeric_limits<float>::infinity());
  }

  // The derivative of `scores` by the products of queries and keys; broadcasts to their shape.
  at::Tensor score_slopes(const at::Tensor& scores) const {
    const auto shares = options_.soft_cap == 0
                            ? scores.new_ones({})
                            : scores.div(options_.soft_cap).square_().neg_().add_(1).clamp_min_(0);
    return shares.mul_(options_.score_scale());
  }

  // Applies dropout, in place, to a tensor that is shaped as the band's scores.
  at::Tensor drop(const at::Tensor& x, const Band& band) const {
    if (options_.dropout == 0) return x;
    if (options_.dropout >= 1) return x.mul_(0);
    const auto counters = places(band.first_query, band.end).mul_(length_);
    for (int64_t head = 0; head < options_.heads; ++head) {
      const RandomKey key = options_.dropout_keys[index_].fold(options_.first_head + head);
      // The fast dropout rather than its twin, since a GPU trains this way with portable dropout.
      x[head].copy_(kernels::dropout(x[head], {options_.dropout, key, counters, band.first_key}));
    }
    return x;
  }

  // [heads, n, head_dim] as [n, kv_heads, heads / kv_heads, head_dim].
  at::Tensor by_group(const at::Tensor& x) const {
    return x.transpose(0, 1).unflatten(1, {options_.kv_heads, options_.heads / options_.kv_heads});
  }

  at::Tensor queries, keys, values;  // [heads, n, head_dim]

 private:
  static constexpr int64_t most_band_queries = 256;

  int64_t window() const { return options_.window > 0 ? options_.window : length_; }
  // No band has more keys.
  int64_t reach() const { return std::min(window() + most_band_queries, length_ + 1); }
  at::Tensor places(int64_t first, int64_t end) const {
    return at::arange(first, end, queries.options().dtype(at::kLong));
  }

  const Attention& options_;
  size_t index_;
  int64_t first_;
  int64_t length_;
  int64_t idle_;
};

}  // namespace

AttentionResult attention(const at::Tensor& qkv, const Attention& options) {
  const int64_t tokens = qkv.size(0);
  AttentionResult result{
      .output = at::empty({tokens, options.heads * options.head_dim}, qkv.options()),
      .logsumexp = at::empty({options.heads, tokens}, qkv.options().dtype(at::kFloat))};
  if (!options.idle_queries.empty()) {
    result.output.zero_();
    // Any weight that follows from this is 0.
    result.logsumexp.fill_(std::numeric_limits<float>::max());
  }
  for (size_t index = 0; index + 1 < options.offsets.size(); ++index) {
    const Document document(qkv, options, index);
    for (const Band& band : document.bands()) {
      const auto scores = document.scores(band);
      const auto logsumexp = scores.logsumexp(2, true);
      const auto weights = document.drop(scores.sub_(logsumexp).exp_(), band);
      band.of_queries(document.by_head(result.output))
          .copy_(weights.bmm(band.of_keys(document.values)));
      band.of_queries(document.by_query(result.logsumexp)).copy_(logsumexp);
    }
  }
  return result;
}

at::Tensor attention_backward(const at::Tensor& dy, const at::Tensor& qkv,
                              const AttentionResult& result, const Attention& options) {
  auto grad = at::empty_like(qkv, at::MemoryFormat::Contiguous);
  for (size_t index = 0; index + 1 < options.offsets.size(); ++index) {
    const Document document(qkv, options, index);
    const auto d_queries = at::zeros_like(document.queries);
    const auto d_keys = at::zeros_like(document.keys);
    const auto d_values = at::zeros_like(document.values);
    for (const Band& band : document.bands()) {
      const auto d_output = band.of_queries(document.by_head(dy)).to(at::kFloat);
      const auto expected =
          (d_output * band.of_queries(document.by_head(result.output))).sum(2, true);
      const auto scores = document.scores(band);
      const auto slopes = document.score_slopes(scores);
      const auto weights = scores.sub_(band.of_queries(document.by_query(result.logsumexp))).exp_();
      const auto d_weights = document.drop(d_output.bmm(band.of_keys(document.values).mT()), band);
      const auto d_scores = d_weights.sub_(expected).mul_(weights).mul_(slopes);
      band.of_queries(d_queries).copy_(d_scores.bmm(band.of_keys(document.keys)));
      band.of_keys(d_keys).add_(d_scores.mT().bmm(band.of_queries(document.queries)));
      band.of_keys(d_values).add_(document.drop(weights, band).mT().bmm(d_output));
    }
    const Heads own = document.heads_of(grad);
    own.queries.copy_(document.by_group(d_queries));
    own.keys.copy_(document.by_group(d_keys).sum(2));
    own.values.copy_(document.by_group(d_values).sum(2));
  }
  return grad;
}

}  // namespace xlaunch::kernels::twin
