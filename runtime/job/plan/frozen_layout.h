#pragma once

#include <cstdint>
#include <vector>

#include "runtime/job/plan/unit_layout.h"

namespace xlaunch {

// This rank's block of a frozen tensor, and the bytes that it takes in a flat buffer.
struct FrozenBlock {
  Slice slice;
  RowFormat format;  // of kind none for plain elements
  int64_t at = 0;
  int64_t bytes = 0;
};

struct FrozenParameter {
  PlacedParameter placed;  // `at` counts bytes
  RowFormat format;
  int64_t bytes = 0;
  // How many of its rows come from each of its tensors.
  std::vector<int64_t> part_rows;
};

// As UnitLayout, in bytes, so that plain and quantised parameters share one buffer.
struct FrozenLayout {
  FrozenLayout(const std::vector<ParameterShape>& unit, const MeshShape& mesh, int64_t tensor_rank,
               DType plain);

  Placement placement;
  std::vector<FrozenParameter> parameters;
  std::vector<FrozenBlock> blocks;  // one for each tensor, in order
  int64_t bytes = 0;
  int64_t shard_bytes = 0;
};

}  // namespace xlaunch
