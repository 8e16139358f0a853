#pragma once

// A mixer needs whole examples. So the ranks of a team trade their tokens of all heads for all
// tokens of some heads, run the usual kernels on those, and trade back.

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "runtime/blocks/autograd.h"
#include "runtime/blocks/token_batch.h"
#include "runtime/job/model/mixer_heads.h"

namespace xlaunch {

// The columns of the mixer's input that some heads read, in the order in which they take them.
using ColumnsOfHeads = std::function<std::vector<IndexRange>(IndexRange heads)>;
// Runs those heads on those columns, which have a row for each token of the whole batch.
using MixHeads = std::function<Mixed(IndexRange heads, const at::Tensor& columns)>;

// Collective, as is the result's `backward`. `x` and the output have a row for each token of `own`,
// which is this rank's stretch of a batch that has a share.
Mixed mix_across_team(const at::Tensor& x, const TokenBatch& own, const MixerHeads& heads,
                      const ColumnsOfHeads& columns_of, const MixHeads& mix);

}  // namespace xlaunch
