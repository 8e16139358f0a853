#pragma once

#include <cstdint>

#include "runtime/job/model/block_shape.h"
#include "runtime/job/plan/layout.h"

namespace xlaunch {

// One rank's part of a micro-batch, as far as a block's memory depends on it.
struct MicroBatchLoad {
  int64_t tokens = 0;
  // As many or more if it is not tiled.
  int64_t tile_tokens = 0;
  bool shares_prefixes = false;
  bool is_on_gpu = false;
};

// What a block has of its forward pass when the backward pass reaches it.
enum class Keeping { nothing, input, graph };

// A block's activations on the fullest rank, in elements for each of its tokens.
struct BlockActivations {
  int64_t kept = 0;         // until its backward pass
  int64_t in_backward = 0;  // besides, at the fullest of that pass
};

BlockActivations activations_of(const BlockShape& block, const Layout& layout,
                                const MicroBatchLoad& load, Keeping keeping);

// The elements that a rank sends to the rest of its team for each of its tokens, in one pass
// through the block in either direction.
int64_t team_traffic(const BlockShape& block, const MeshShape& mesh);

}  // namespace xlaunch
