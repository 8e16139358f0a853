#pragma once

#include <algorithm>

#include "runtime/objectives/objective.h"

namespace xlaunch {

// The cross-entropy of every target.
class NextToken : public Objective {
 public:
  int64_t terms(const TokenSource& examples, int64_t row) const override {
    return std::ranges::count_if(examples.labels(row).subspan(1), is_target);
  }

  at::Tensor loss(const at::Tensor& log_probs, const TokenBatch& /*batch*/) const override {
    return log_probs.sum().neg();
  }

  at::Tensor known_weights(const TokenBatch& batch) const override {
    return batch.targets.new_full(batch.targets.sizes(), -1,
                                  batch.targets.options().dtype(at::kFloat));
  }
};

}  // namespace xlaunch
