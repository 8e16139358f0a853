#include "runtime/job/plan/frozen_layout.h"

namespace xlaunch {

namespace {

constexpr int64_t alignment_bytes = 256;

}  // namespace

FrozenLayout::FrozenLayout(const std::vector<ParameterShape>& unit, const MeshShape& mesh,
                           int64_t tensor_rank, DType plain) {
  const UnitLayout elements(unit, mesh, tensor_rank);
  placement = elements.placement;
  auto block = elements.blocks.begin();
  for (size_t i = 0; i < unit.size(); ++i) {
    FrozenParameter& parameter =
        parameters.emplace_back(FrozenParameter{elements.parameters[i], unit[i].format});
    const Shape& shape = parameter.placed.shape;
    const int64_t columns = parameter.format.columns = shape.size() > 1 ? shape[1] : 1;
    const int64_t row_bytes = parameter.format.kind == Quantization::none
                                  ? columns * element_bytes(plain)
                                  : parameter.format.bytes();
    parameter.placed.at = bytes = round_up(bytes, alignment_bytes);
    for (size_t part = 0; part < unit[i].tensors.size(); ++part, ++block) {
      const int64_t rows = block->slice.count / columns;
      parameter.part_rows.push_back(rows);
      blocks.push_back({block->slice, parameter.format, bytes, rows * row_bytes});
      bytes += rows * row_bytes;
    }
    bytes += parameter.placed.spare_rows * row_bytes;
    parameter.bytes = bytes - parameter.placed.at;
  }
  const int64_t shards = mesh.size(placement.sharded);
  shard_bytes = divide_up(bytes, shards * alignment_bytes) * alignment_bytes;
  bytes = shard_bytes * shards;
}

}  // namespace xlaunch
