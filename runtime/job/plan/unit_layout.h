#pragma once

#include <cstdint>
#include <vector>

#include "runtime/job/model/model_shape.h"
#include "runtime/job/plan/layout.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

// A slice, and where it lies in a flat buffer.
struct PlacedSlice {
  Slice slice;
  int64_t at = 0;
  bool decays = false;
  // Every rank of the tensor axis holds the same values, which must count only once.
  bool is_replicated = false;
};

struct PlacedParameter {
  int64_t at = 0;
  Shape shape;  // this rank's block
  // Where the block begins along the split dimension, if the parameter is one tensor.
  int64_t first_index = 0;
  // Rows of zeros after the block.
  int64_t spare_rows = 0;

  Shape padded_shape() const;
};

// That of the unit's parameters, less the expert axis if they are experts'.
Sharding sharding_of(const std::vector<ParameterShape>& unit);

// The job's policy, in the unit's own precision if it has one.
ShardPolicy in_own_precision(const std::vector<ParameterShape>& unit, ShardPolicy policy);

// One rank's arrangement of a unit: its blocks of the parameters in a flat buffer, padded so that
// every parameter, every shard and each replica's share of a shard is aligned. Padding belongs to
// no slice and stays zero.
struct UnitLayout {
  // Of `rank`, only its place on the tensor axis and on the expert axis matters.
  UnitLayout(const std::vector<ParameterShape>& unit, const MeshShape& mesh, int64_t rank);

  // The slices of one shard, placed relative to its start.
  std::vector<PlacedSlice> slices_of_shard(int64_t shard_rank) const;

  Sharding sharding;
  std::vector<PlacedParameter> parameters;
  std::vector<PlacedSlice> blocks;  // one for each tensor, in order
  int64_t size = 0;
  int64_t shard_size = 0;
  // Of a unit of experts: how many all ranks hold together. Otherwise 0.
  int64_t experts = 0;
};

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
  FrozenLayout(const std::vector<ParameterShape>& unit, const MeshShape& mesh, int64_t rank,
               DType plain);

  Sharding sharding;
  std::vector<FrozenParameter> parameters;
  std::vector<FrozenBlock> blocks;  // one for each tensor, in order
  int64_t bytes = 0;
  int64_t shard_bytes = 0;
};

}  // namespace xlaunch
