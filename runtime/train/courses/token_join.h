#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <span>

#include "runtime/blocks/long_rows/team.h"
#include "runtime/blocks/token_batch.h"
#include "runtime/data/examples/prefix_tree.h"

namespace xlaunch {

// The examples of `tree` as a batch, whose bundles hold at most `token_cap` tokens or one example.
// Each row's dropout comes from `dropout` and the row's number; without a key there is none.
// Unless the caller `reads_all_tokens`, the last block may leave out those that predict nothing.
// The tree must have a token for each rank of the `team`.
TokenBatch join_examples(std::span<const ExampleView> examples, const PrefixTree& tree,
                         int64_t token_cap, std::optional<RandomKey> dropout, c10::Device device,
                         bool reads_all_tokens = true, const Team& team = {});

}  // namespace xlaunch
