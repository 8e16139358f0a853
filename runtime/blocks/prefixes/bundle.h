#pragma once

// Most of a model works on each token alone, and so runs a shared token once. The parts that look
// along an example get it whole again in a bundle, or else in pieces as forks.h cuts them.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/blocks/token_batch.h"

namespace xlaunch {

// Some neighbouring examples of a batch, each with the tokens that it borrows, end to end. A bundle
// has no more tokens than a micro-batch may, which bounds the memory that it takes.
struct Bundle {
  // `x` has a row for each token of the batch, and the result one for each of the bundle.
  at::Tensor spread(const at::Tensor& x) const;
  // The same with zeros for borrowed tokens, so that each row of a gradient counts once.
  at::Tensor spread_own(const at::Tensor& x) const;

  // Example e holds tokens offsets[e] to offsets[e + 1], of which it borrows the first borrowed[e].
  std::vector<int64_t> offsets;
  at::Tensor positions;
  // The rest is empty if the bundle is simply the batch.
  std::vector<int64_t> borrowed;
  // Each token's index in the batch.
  at::Tensor places;
  // The tokens that are not borrowed. In the batch they are neighbours, from `first_own` on.
  at::Tensor own;
  int64_t first_own = 0;

  // Only in a bundle of pieces, as forks.h has them. Its own tokens lie anywhere in the batch.
  at::Tensor own_places;
  // For each document, the state that it starts from and the one that it ends in; 0 is none.
  // Undefined if no document has either.
  at::Tensor starts;
  at::Tensor ends;
  bool ends_in_forks = false;
};

struct SharedPrefixes {
  // For each example of the batch.
  std::vector<int64_t> borrowed;
  // For each token of each example in turn, its index in the batch.
  std::vector<int64_t> places;
  std::vector<Bundle> bundles;
  int64_t bundle_tokens = 0;
  // fp32 [tokens, 1]: the number of examples that each token is part of.
  at::Tensor uses;
  // The targets that repeat no earlier one's predictor and id, and each target's index among them.
  at::Tensor distinct_targets;
  at::Tensor as_distinct;
};

// Examples that share a token may also share what it predicts, which is then scored once.
class DistinctTargets {
 public:
  explicit DistinctTargets(const TokenBatch& batch) : shared_(batch.shared_prefixes.get()) {}

  // From a number for each of the batch's targets to one for each distinct target, and back.
  at::Tensor pick(const at::Tensor& all) const {
    return shared_ ? all.index_select(0, shared_->distinct_targets) : all;
  }
  at::Tensor sum(const at::Tensor& all) const {
    if (!shared_) return all;
    return all.new_zeros(shared_->distinct_targets.sizes())
        .index_add_(0, shared_->as_distinct, all);
  }
  at::Tensor repeat(const at::Tensor& distinct) const {
    return shared_ ? distinct.index_select(0, shared_->as_distinct) : distinct;
  }

 private:
  const SharedPrefixes* shared_;
};

std::vector<Bundle> bundles_of(const TokenBatch& batch);

// Gives a row for each token of the bundle.
using OfBundle = std::function<at::Tensor(const Bundle&)>;

// Both call `rows_of` for each bundle in turn, and give a row for each token of the batch: the one
// from the example that owns it, or the sum over all examples that it is part of.
at::Tensor own_rows(const TokenBatch& batch, const std::vector<Bundle>& bundles,
                    const OfBundle& rows_of);
at::Tensor summed_rows(const TokenBatch& batch, const std::vector<Bundle>& bundles,
                       const OfBundle& rows_of);

}  // namespace xlaunch
