#include "runtime/job/plan/unit_layout.h"

#include <algorithm>

#include "env/base/error.h"
#include "runtime/tensors/expert_share.h"

namespace xlaunch {
namespace {

constexpr int64_t alignment = 64;

struct Block {
  Slice slice;
  Shape shape;
  int64_t first_index = 0;
};

Block block_of(const TensorShape& tensor, Split split, int64_t rank, int64_t ranks) {
  if (split == Split::none) {
    return {{.name = tensor.name, .count = element_count(tensor.shape)}, tensor.shape};
  }
  const size_t dim = split == Split::outputs ? 0 : 1;
  const int64_t sections = dim == 0 && ranks > 1 ? tensor.sections : 1;
  const int64_t length = tensor.shape[dim] / sections;
  const int64_t first = cut(length, rank, ranks);
  Shape shape = tensor.shape;
  shape[dim] = sections * (cut(length, rank + 1, ranks) - first);

  Slice slice{.name = tensor.name, .count = element_count(shape)};
  if (split == Split::outputs) {
    slice.offset = first * (element_count(tensor.shape) / tensor.shape[0]);
    if (sections > 1) {
      slice.block_columns = slice.count / sections;
      slice.whole_columns = element_count(tensor.shape) / sections;
    }
  } else {
    slice.offset = first;
    slice.block_columns = shape[1];
    slice.whole_columns = tensor.shape[1];
  }
  return {slice, shape, first};
}

const Shape& shape_with_experts(const ParameterShape& parameter) {
  return parameter.unfolded.empty() ? parameter.tensors.front().shape : parameter.unfolded;
}

Block block_of_experts(const ParameterShape& parameter, const MeshShape& mesh, int64_t rank) {
  Shape shape = shape_with_experts(parameter);
  const size_t dim = parameter.expert_dim;
  const int64_t experts = shape[dim];
  const auto first_of = [&](int64_t next) {
    return first_expert_of(experts, mesh.index(Axis::tensor, rank), mesh.tensor,
                           mesh.index(Axis::expert, rank) + next, mesh.expert);
  };
  shape[dim] = first_of(1) - first_of(0);
  const int64_t each = element_count({shape.begin() + static_cast<int64_t>(dim) + 1, shape.end()});
  Slice slice{.name = parameter.tensors.front().name,
              .offset = first_of(0) * each,
              .count = element_count(shape)};
  if (dim > 0) {
    slice.block_columns = shape[dim] * each;
    slice.whole_columns = experts * each;
  }
  return {slice, shape, first_of(0)};
}

Sharding own_sharding(const ParameterShape& parameter) {
  return parameter.split == Split::experts ? parameter.sharding.for_experts() : parameter.sharding;
}

constexpr int64_t alignment_bytes = 256;

}  // namespace

Sharding sharding_of(const std::vector<ParameterShape>& unit) {
  return unit.empty() ? Sharding() : own_sharding(unit.front());
}

ShardPolicy in_own_precision(const std::vector<ParameterShape>& unit, ShardPolicy policy) {
  if (!unit.empty()) policy.compute = unit.front().dtype.value_or(policy.compute);
  return policy;
}

Shape PlacedParameter::padded_shape() const {
  Shape padded = shape;
  if (spare_rows > 0) padded.front() += spare_rows;
  return padded;
}

UnitLayout::UnitLayout(const std::vector<ParameterShape>& unit, const MeshShape& mesh, int64_t rank)
    : sharding(sharding_of(unit)) {
  for (const ParameterShape& parameter : unit) {
    if (own_sharding(parameter) != sharding) {
      fail("{} lies on other axes than {}; give it a unit of its own", parameter.name,
           unit.front().name);
    }
    const bool has_experts = parameter.split == Split::experts;
    if (has_experts) experts = shape_with_experts(parameter)[parameter.expert_dim];
    size = round_up(size, alignment);
    PlacedParameter& placed = parameters.emplace_back(PlacedParameter{.at = size});
    for (const TensorShape& tensor : parameter.tensors) {
      const Block block = has_experts ? block_of_experts(parameter, mesh, rank)
                                      : block_of(tensor, parameter.split,
                                                 mesh.index(Axis::tensor, rank), mesh.tensor);
      if (&tensor == &parameter.tensors.front()) {
        placed.shape = block.shape;
        placed.first_index = block.first_index;
      } else {
        placed.shape[0] += block.shape[0];
      }
      blocks.push_back({block.slice, size, parameter.decays, parameter.split == Split::none});
      size += block.slice.count;
    }
    if (parameter.row_multiple == 1) continue;
    placed.spare_rows = round_up(placed.shape[0], parameter.row_multiple) - placed.shape[0];
    size = placed.at + element_count(placed.padded_shape());
  }
  const int64_t shards = mesh.size(sharding.sharded);
  shard_size = round_up(divide_up(size, shards), mesh.size(sharding.replicated) * alignment);
  size = shard_size * shards;
}

std::vector<PlacedSlice> UnitLayout::slices_of_shard(int64_t shard_rank) const {
  const int64_t start = shard_rank * shard_size;
  std::vector<PlacedSlice> slices;
  for (const PlacedSlice& block : blocks) {
    const int64_t begin = std::max(block.at, start);
    const int64_t end = std::min(block.at + block.slice.count, start + shard_size);
    if (begin >= end) continue;
    slices.push_back({block.slice.part(begin - block.at, end - block.at), begin - start,
                      block.decays, block.is_replicated});
  }
  return slices;
}

FrozenLayout::FrozenLayout(const std::vector<ParameterShape>& unit, const MeshShape& mesh,
                           int64_t rank, DType plain) {
  const UnitLayout elements(unit, mesh, rank);
  sharding = elements.sharding;
  auto block = elements.blocks.begin();
  for (size_t i = 0; i < unit.size(); ++i) {
    FrozenParameter& parameter =
        parameters.emplace_back(FrozenParameter{elements.parameters[i], unit[i].format});
    const Shape& shape = parameter.placed.shape;
    const int64_t columns = parameter.format.columns = shape.size() > 1 ? shape.back() : 1;
    if (unit[i].split == Split::inputs) {
      parameter.format.first_column = parameter.placed.first_index;
    }
    const auto row_bytes = [&](const RowFormat& format) {
      return format.kind == Quantization::none ? columns * element_bytes(plain) : format.bytes();
    };
    const std::vector<size_t>& plain_parts = unit[i].plain_parts;
    parameter.placed.at = bytes = round_up(bytes, alignment_bytes);
    for (size_t part = 0; part < unit[i].tensors.size(); ++part, ++block) {
      RowFormat format = parameter.format;
      if (std::ranges::count(plain_parts, part) > 0) format.kind = Quantization::none;
      if (!plain_parts.empty()) bytes = round_up(bytes, alignment_bytes);
      const int64_t rows = block->slice.count / columns;
      parameter.part_rows.push_back(rows);
      blocks.push_back({block->slice, format, bytes, rows * row_bytes(format)});
      bytes += blocks.back().bytes;
    }
    bytes += parameter.placed.spare_rows * row_bytes(parameter.format);
    parameter.bytes = bytes - parameter.placed.at;
  }
  const int64_t shards = mesh.size(sharding.sharded);
  shard_bytes = divide_up(bytes, shards * alignment_bytes) * alignment_bytes;
  bytes = shard_bytes * shards;
}

}  // namespace xlaunch
