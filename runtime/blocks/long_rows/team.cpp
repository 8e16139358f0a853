#include "runtime/blocks/long_rows/team.h"

#include <memory>

#include "runtime/blocks/prefixes/bundle.h"
#include "runtime/blocks/token_notes.h"

namespace xlaunch {

TokenBatch own_stretch(const TokenBatch& whole) {
  const TeamShare& share = *whole.share;
  const auto [first, count] = share.team.stretch_of(share.team.rank, whole.ids.numel());
  const DistinctTargets distinct(whole);
  TokenBatch own = whole.stretch(first, count);
  own.predictors = distinct.pick(whole.predictors).index_select(0, share.targets).sub_(first);
  own.targets = distinct.pick(whole.targets).index_select(0, share.targets);
  own.read_tokens = share.read_tokens;
  own.temperature = whole.temperature;
  own.kept_logits = whole.kept_logits / share.team.size;
  own.teaching = whole.teaching;
  if (whole.notes) own.notes = std::make_shared<TokenNotes>();
  return own;
}

at::Tensor own_weights(const TokenBatch& own, const at::Tensor& weights) {
  return DistinctTargets(*own.whole).sum(weights).index_select(0, own.whole->share->targets);
}

at::Tensor team_scores(const TokenBatch& own, const at::Tensor& scores) {
  const TokenBatch& whole = *own.whole;
  const DistinctTargets distinct(whole);
  const int64_t count = distinct.pick(whole.targets).numel();
  const auto joined = [&](const at::Tensor& part) {
    const at::Tensor all = part.new_zeros({count}).index_copy_(0, whole.share->targets, part);
    if (count > 0) whole.share->team.sum(all);
    return distinct.repeat(all);
  };
  if (whole.notes && !whole.notes->entropies.defined()) {
    *whole.notes = {joined(own.notes->entropies), joined(own.notes->mean_logits),
                    joined(own.notes->hits)};
  }
  return joined(scores);
}

}  // namespace xlaunch
