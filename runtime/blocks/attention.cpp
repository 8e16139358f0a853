#include "runtime/blocks/attention.h"

#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "runtime/blocks/decoding.h"
#include "runtime/blocks/long_rows/head_exchange.h"
#include "runtime/blocks/prefixes/bundle.h"

namespace xlaunch {

namespace {

c10::Device device_of(const Scope& scope, const AttentionShape& shape) {
  return scope.parameter(shape.qkv.name + ".weight").value.device();
}

// Always as all queries, all keys and all values.
std::vector<IndexRange> columns_of(const kernels::Attention& options, const MixerHeads& all,
                                   IndexRange heads) {
  const int64_t width = options.head_dim;
  const auto [first_group, groups] = all.groups_of(heads);
  if (!options.interleaved) {
    const int64_t keys = options.heads + first_group;
    return {IndexRange{heads.first * width, heads.count * width},
            IndexRange{keys * width, groups * width},
            IndexRange{(keys + options.kv_heads) * width, groups * width}};
  }
  const int64_t own = heads.count / groups;
  std::vector<IndexRange> columns;
  for (const auto [first, count] : {IndexRange{heads.first % all.group, own},
                                    IndexRange{all.group, 1}, IndexRange{all.group + 1, 1}}) {
    for (int64_t group = first_group; group < first_group + groups; ++group) {
      columns.push_back({(group * (all.group + 2) + first) * width, count * width});
    }
  }
  return columns;
}

Mixed attend_across_team(const at::Tensor& qkv, const kernels::Attention& options,
                         const TokenBatch& batch, int64_t block_index) {
  const auto all = MixerHeads::of_attention(options.heads, options.kv_heads, options.head_dim);
  const auto attend = [&](IndexRange heads, const at::Tensor& columns) -> Mixed {
    kernels::Attention own = options;
    own.heads = heads.count;
    own.kv_heads = all.groups_of(heads).count;
    own.first_head += heads.first;
    own.interleaved = false;
    for (at::Tensor* by_head : {&own.alibi_slopes, &own.sinks}) {
      if (by_head->defined()) *by_head = by_head->narrow(0, heads.first, heads.count);
    }
    // The gradients have no memory yet, so no view of them can be made.
    if (own.sinks_grad.defined()) own.sinks_grad = own.sinks_grad.new_zeros({heads.count});
    const Mixed mixed = attend_examples(columns, own, *batch.whole, block_index);
    const auto backward = [=, total = options.sinks_grad](const at::Tensor& dy) {
      at::Tensor d_columns = mixed.backward(dy);
      if (total.defined()) total.narrow(0, heads.first, heads.count).add_(own.sinks_grad);
      return d_columns;
    };
    return {mixed.output, backward};
  };
  return mix_across_team(qkv, batch, all, std::bind_front(columns_of, options, all), attend);
}

}  // namespace

kernels::Attention attention_options(const Scope& scope, const AttentionShape& shape) {
  const TensorAxis& axis = scope.parameters.axis;
  kernels::Attention options{
      .heads = shape.heads / axis.size,
      .kv_heads = shape.kv_heads / axis.size,
      .head_dim = shape.head_dim,
      .dropout = shape.dropout,
      .first_head = axis.rank * shape.heads / axis.size,
      .window = shape.window,
      .scale = shape.score_gain / std::sqrt(static_cast<double>(shape.head_dim)),
      .interleaved = shape.interleaved,
      .soft_cap = shape.soft_cap};
  if (!shape.alibi_slopes.empty()) {
    options.alibi_slopes =
        at::tensor(shape.alibi_slopes).chunk(axis.size)[axis.rank].to(device_of(scope, shape));
  }
  return options;
}

Mixed attend_examples(const at::Tensor& qkv, const kernels::Attention& options,
                      const TokenBatch& batch, int64_t block_index) {
  if (batch.whole != nullptr) return attend_across_team(qkv, options, batch, block_index);
  const auto for_bundle = [options, &batch, block_index](const Bundle& bundle) {
    kernels::Attention own = options;
    own.offsets = bundle.offsets;
    own.idle_queries = bundle.borrowed;
    if (batch.dropout_keys.empty()) own.dropout = 0;
    if (own.dropout == 0) return own;
    for (const RandomKey key : batch.dropout_keys) {
      own.dropout_keys.push_back(key.fold(block_index));
    }
    return own;
  };
  // Only the batch's rows are kept. The backward pass spreads them again.
  std::vector<kernels::AttentionResult> results;
  const at::Tensor output = own_rows(batch, bundles_of(batch), [&](const Bundle& bundle) {
    results.push_back(kernels::attention(bundle.spread(qkv), for_bundle(bundle)));
    return std::exchange(results.back().output, {});
  });
  const auto backward = [=, &batch](const at::Tensor& dy) {
    auto next = results.begin();
    return summed_rows(batch, bundles_of(batch), [&](const Bundle& bundle) {
      kernels::AttentionResult result = *next++;
      result.output = bundle.spread(output);
      return kernels::attention_backward(bundle.spread_own(dy), bundle.spread(qkv), result,
                                         for_bundle(bundle));
    });
  };
  return {output, backward};
}

SelfAttention::SelfAttention(const Scope& scope, const AttentionShape& shape)
    : qkv_(scope, shape.qkv),
      output_(scope, shape.output),
      axis_(scope.parameters.axis),
      options_(attention_options(scope, shape)),
      block_index_(scope.index),
      cache_name_(scope.prefix + shape.qkv.name),
      is_gated_(shape.is_gated),
      sinks_(shape.sinks.empty() ? Parameter() : scope.parameter(shape.sinks)),
      rows_per_token_(shape.interleaved ? options_.kv_heads : 1),
      rope_(shape.rope, shape.head_dim, device_of(scope, shape), rows_per_token_) {
  if (shape.head_norms) norms_.emplace(scope, *shape.head_norms, options_.heads, options_.kv_heads);
  options_.sinks = sinks_.value;
  options_.sinks_grad = sinks_.grad;
}

at::Tensor SelfAttention::operator()(const Remakeable& x, const TokenBatch& batch,
                                     SharedTensors& shared) const {
  if (!is_gated_) return output_(attend(qkv_(x, batch), batch, shared), batch);
  const auto [qkv, gates] = take_gates(qkv_(x, batch));
  const at::Tensor attended = attend(qkv, batch, shared);
  const auto remake = [a = attended.detach(), b = gates.detach()] { return a.mul(b); };
  return output_(Remakeable{attended.mul(gates), remake}, batch);
}

TensorPair SelfAttention::take_gates(const at::Tensor& projected) const {
  const int64_t width = options_.heads * options_.head_dim;
  // The queries of a row whose heads have `parts` each, or the gates that follow them.
  const auto by_head = [this, width](const at::Tensor& x, int64_t parts, int64_t part = 0) {
    return x.narrow(1, 0, parts * width)
        .unflatten(1, {options_.heads, parts, options_.head_dim})
        .select(2, part);
  };
  const at::Tensor all = projected.detach();
  const at::Tensor qkv = all.new_empty({all.size(0), all.size(1) - width});
  by_head(qkv, 1).copy_(by_head(all, 2));
  qkv.slice(1, width).copy_(all.slice(1, 2 * width));
  const at::Tensor gates = by_head(all, 2, 1).sigmoid().flatten(1);
  return with_pair_backward({projected}, {qkv, gates}, [=](const TensorPair& grads) {
    const auto& [d_qkv, d_gates] = grads;
    const at::Tensor d_all = d_qkv.new_empty({d_qkv.size(0), d_qkv.size(1) + width});
    by_head(d_all, 2).copy_(by_head(d_qkv, 1));
    d_all.slice(1, 2 * width).copy_(d_qkv.slice(1, width));
    at::Tensor d_scores = by_head(d_all, 2, 1);
    at::sigmoid_backward_out(d_scores, by_head(d_gates, 1), by_head(gates, 1));
    return TensorPair{d_all};
  });
}

at::Tensor SelfAttention::attend(const at::Tensor& qkv, const TokenBatch& batch,
                                 SharedTensors& shared) const {
  const Rope::Angles angles = rope_.angles_of(batch, shared);
  const int64_t turned_heads = (options_.heads + options_.kv_heads) / rows_per_token_;
  const at::Tensor input = norms_ ? (*norms_)(qkv) : qkv;
  const at::Tensor rotated = input.detach();
  rope_.rotate(rotated, turned_heads, angles, /*inverse=*/false);
  if (batch.decoding) return batch.decoding->attend(cache_name_, rotated, options_);
  const Mixed attended = attend_examples(rotated, options_, batch, block_index_);
  return with_backward(input, attended.output, [=, this](const at::Tensor& dy) {
    at::Tensor dqkv = attended.backward(dy);
    rope_.rotate(dqkv, turned_heads, angles, /*inverse=*/true);
    return dqkv;
  });
}

}  // namespace xlaunch
