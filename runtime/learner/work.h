#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/learner/learner.h"
#include "runtime/stage/pool.h"

namespace xlaunch {

// This rank's part of one micro-batch, and what to learn from it.
struct Lesson {
  std::unique_ptr<Pass> pass;
  // The sum of the loss's terms, which autograd can differentiate by the scores. It is not called
  // if there are no scores.
  std::function<at::Tensor(const at::Tensor& scores)> loss;
  // That derivative, if it does not depend on the scores. Defined on all ranks or on none.
  at::Tensor known_weights;
  // If there is one: what the micro-batch adds to Work::sums, from scores that are not empty.
  std::function<at::Tensor(const at::Tensor& scores)> sums;
};

struct TokenCount {
  void operator+=(const TokenCount& more) {
    in_rows += more.in_rows;
    computed += more.computed;
  }

  int64_t in_rows = 0;
  // Fewer where rows share their first tokens.
  int64_t computed = 0;
};

// This rank's share of a global batch.
struct Work {
  // The same on every rank.
  int64_t micro_batches = 0;
  // What the loss is divided by: the number of its terms in the whole global batch.
  int64_t loss_terms = 0;
  std::function<Lesson(int64_t micro_batch)> lesson;
  // In all of this rank's micro-batches; only for reporting.
  TokenCount own_tokens;
  // What the lessons' passes add to. Null on all ranks or on none.
  std::shared_ptr<Pool> pool;
  // For metrics: fp64 on the device, with this rank's part of some sums. Defined on all ranks or on
  // none. One rank of each team adds its lessons' parts.
  at::Tensor sums;
};

// Both are collective, and give the mean loss over all ranks' terms. They return nothing if the job
// was told to stop meanwhile; nothing has changed then. Only learn() fills the pool and adds its
// term, for which all micro-batches but the first take one more forward walk.
std::optional<Update> learn(Learner& learner, const Work& work, double learning_rate);
std::optional<double> evaluate(Learner& learner, const Work& work);
// Collective. Walks forwards, only to add to the work's sums. False if the job was told to stop.
bool measure(Learner& learner, const Work& work);

// Collective, once the work is done. Its sums over all ranks.
std::vector<double> total_sums(Learner& learner, const Work& work);

}  // namespace xlaunch
