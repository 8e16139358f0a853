#pragma once

// Under context parallelism a team of ranks splits each micro-batch. Each rank runs a stretch of
// the tokens through all that works on single tokens.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/blocks/token_batch.h"
#include "runtime/job/model/mixer_heads.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

// Both functions are collective, and do as Group's all_reduce and all_to_all, but return only when
// they are done.
struct Team {
  int64_t rank = 0;
  int64_t size = 1;
  std::function<void(const at::Tensor&)> sum;
  std::function<void(const at::Tensor& arrived, const std::vector<int64_t>& arrived_rows,
                     const at::Tensor& sent, const std::vector<int64_t>& sent_rows)>
      all_to_all;

  // What `member` runs of so many tokens.
  IndexRange stretch_of(int64_t member, int64_t tokens) const {
    const int64_t first = cut(tokens, member, size);
    return {first, cut(tokens, member + 1, size) - first};
  }
};

// This rank's share of a batch, which has at least one token for each rank of the team.
struct TeamShare {
  Team team;
  // The indices of those distinct targets that this rank's tokens predict.
  at::Tensor targets;
  // As in TokenBatch, for this rank's stretch.
  at::Tensor read_tokens;
};

// This rank's stretch of a batch that has a share, with the targets of its tokens.
TokenBatch own_stretch(const TokenBatch& whole);

// From a number for each of the whole batch's targets to one for each of the stretch's. The numbers
// of equal targets are summed.
at::Tensor own_weights(const TokenBatch& own, const at::Tensor& weights);
// Collective, and the other way. It also fills in the whole batch's notes from the stretch's.
at::Tensor team_scores(const TokenBatch& own, const at::Tensor& scores);

}  // namespace xlaunch
