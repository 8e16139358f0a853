#include "runtime/engine/frozen_unit.h"

namespace xlaunch {

FrozenUnit::FrozenUnit(const std::vector<ParameterShape>& shapes, Mesh& mesh,
                       const ShardPolicy& policy, HostLink& link, Parameters& parameters)
    : layout_(shapes, mesh.shape(), mesh.index(Axis::tensor), policy.compute),
      weights_(layout_.bytes, at::kByte, at::kByte, mesh.group(layout_.sharding.sharded), policy,
               link) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    const auto& [placed, format, bytes, part_rows] = layout_.parameters[i];
    const at::Tensor memory = weights_.whole().narrow(0, placed.at, bytes);
    parameters.by_name[shapes[i].name] = {
        .value = format.kind == Quantization::none
                     ? memory.view(scalar_type(policy.compute)).view(placed.padded_shape())
                     : memory.view({placed.shape[0], format.bytes()}),
        .split = shapes[i].split,
        .first_index = placed.first_index,
        .spare_rows = placed.spare_rows,
        .format = format,
        .part_rows = part_rows};
  }
  weights_.release();
}

}  // namespace xlaunch
