#include "runtime/blocks/score_head.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <vector>

#include "runtime/blocks/long_rows/team.h"
#include "runtime/blocks/prefixes/bundle.h"
#include "runtime/kernels/transfer.h"

namespace xlaunch {

at::Tensor ScoreHead::scored_tokens(const TokenBatch& batch) const {
  const at::Tensor tokens = at::arange(batch.ids.numel(), batch.ids.options());
  std::vector<at::Tensor> scored;
  for (const Bundle& bundle : bundles_of(batch)) {
    const at::Tensor offsets =
        kernels::send(at::tensor(bundle.offsets, at::kLong), tokens.device());
    at::Tensor lasts = offsets.slice(0, 1).sub(1);
    if (unscored_token_) {
      const at::Tensor counts =
          bundle.spread(batch.ids).ne(*unscored_token_).logical_or(bundle.positions.eq(0));
      const at::Tensor places = at::arange(counts.numel(), tokens.options()).mul(counts);
      lasts = std::get<0>(places.cummax(0)).index_select(0, lasts);
    }
    scored.push_back(bundle.spread(tokens).index_select(0, lasts));
  }
  return at::cat(scored);
}

// In fp32, as the difference of two scores is small beside each.
at::Tensor ScoreHead::operator()(const at::Tensor& x, const TokenBatch& batch,
                                 const at::Tensor& weights) const {
  // Of a batch that a team splits, each rank scores the tokens that it has.
  const at::Tensor wanted =
      scored_tokens(batch.whole != nullptr ? *batch.whole : batch).sub(batch.first_in_whole);
  const at::Tensor tokens = wanted.clamp(0, x.size(0) - 1);
  const at::Tensor is_elsewhere = tokens.ne(wanted).unsqueeze(1);
  const at::Tensor rows =
      x.detach().index_select(0, tokens).to(at::kFloat).masked_fill(is_elsewhere, 0);
  const at::Tensor weight = weight_.value.to(at::kFloat);
  if (weights.defined()) {
    const at::Tensor slopes = weights.unsqueeze(1).masked_fill(is_elsewhere, 0);
    if (weight_.grad.defined()) weight_.grad.add_(rows.mul(slopes).sum(0));
    // Examples may share their scored token. On a GPU the order of a sum varies, which in fp64 does
    // not show, so the ranks of the tensor axis keep equal weights.
    const at::Tensor exact = slopes.to(at::kDouble);
    const at::Tensor totals = exact.new_zeros({x.size(0), 1}).index_add_(0, tokens, exact);
    const at::Tensor d_rows = totals.index_select(0, tokens).to(at::kFloat).mul(weight);
    x.backward(x.new_zeros(x.sizes()).index_copy_(0, tokens, d_rows.to(x.scalar_type())));
  }
  at::Tensor scores = rows.mul(weight).sum(1);
  if (batch.whole != nullptr) batch.whole->share->team.sum(scores);
  return scores;
}

}  // namespace xlaunch
