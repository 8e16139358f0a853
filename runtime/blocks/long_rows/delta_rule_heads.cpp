// The gated delta rule in a batch that a team splits.

#include <ATen/ops/cat.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/blocks/delta_rule.h"
#include "runtime/blocks/long_rows/head_exchange.h"

namespace xlaunch {

namespace {

// Some rows of a parameter, with a gradient of their own.
Parameter copy_rows(const Parameter& whole, const std::vector<IndexRange>& ranges) {
  std::vector<at::Tensor> rows;
  rows.reserve(ranges.size());
  for (const auto [first, count] : ranges) rows.push_back(whole.value.narrow(0, first, count));
  Parameter part{at::cat(rows)};
  if (whole.grad.defined()) part.grad = whole.grad.new_zeros(part.value.sizes());
  return part;
}

void add_gradient(const Parameter& whole, const Parameter& part,
                  const std::vector<IndexRange>& ranges) {
  if (!whole.grad.defined()) return;
  int64_t row = 0;
  for (const auto [first, count] : ranges) {
    whole.grad.narrow(0, first, count).add_(part.grad.narrow(0, row, count));
    row += count;
  }
}

}  // namespace

at::Tensor GatedDeltaRule::mix_with_team(const at::Tensor& projected,
                                         const TokenBatch& batch) const {
  const Mixed mixed = mix_across_team(projected.detach(), batch, heads_,
                                      std::bind_front(&GatedDeltaRule::columns_read_by, this),
                                      [&](IndexRange heads, const at::Tensor& columns) {
                                        return mix_heads(heads, columns, *batch.whole);
                                      });
  return with_backward(projected, mixed.output, mixed.backward);
}

std::vector<IndexRange> GatedDeltaRule::columns_read_by(IndexRange heads) const {
  const IndexRange keys = heads_.groups_of(heads);
  std::vector<IndexRange> columns;
  int64_t start = 0;
  const auto add = [&](IndexRange own, int64_t all, int64_t width) {
    columns.push_back({start + own.first * width, own.count * width});
    start += all * width;
  };
  for (const int64_t width : {sizes_.key_dim, sizes_.key_dim}) add(keys, sizes_.key_heads, width);
  for (const int64_t width : {sizes_.value_dim, sizes_.value_dim, int64_t{1}, int64_t{1}}) {
    add(heads, sizes_.value_heads, width);
  }
  return columns;
}

Mixed GatedDeltaRule::mix_heads(IndexRange heads, const at::Tensor& columns,
                                const TokenBatch& whole) const {
  std::vector<IndexRange> channels = columns_read_by(heads);
  channels.resize(3);
  const auto part = std::make_shared<GatedDeltaRule>(*this);
  part->sizes_.key_heads = heads_.groups_of(heads).count;
  part->sizes_.value_heads = heads.count;
  part->filters_ = copy_rows(filters_, channels);
  part->log_rates_ = copy_rows(log_rates_, {heads});
  part->step_bias_ = copy_rows(step_bias_, {heads});

  const Mixed recalled = part->recall(columns, whole);
  const auto differentiate = [=, this](const at::Tensor& dy) {
    at::Tensor d_columns = recalled.backward(dy);
    add_gradient(filters_, part->filters_, channels);
    add_gradient(log_rates_, part->log_rates_, {heads});
    add_gradient(step_bias_, part->step_bias_, {heads});
    return d_columns;
  };
  return {part->normed(recalled.output, columns), differentiate};
}

}  // namespace xlaunch
