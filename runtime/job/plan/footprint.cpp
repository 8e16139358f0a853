#include "runtime/job/plan/footprint.h"

#include <algorithm>

#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/plan/unit_layout.h"

namespace xlaunch {

namespace {

// What the unit adds to each stage that uses it, if it has `elements` to train.
Footprint::Stage passing_bytes(const Footprint::Portion& portion, int64_t elements) {
  const ShardPolicy& policy = portion.policy;
  const int64_t gradients = elements * element_bytes(DType::fp32);
  const int64_t shard = gradients / portion.shards;
  const int64_t narrowed_by_replicas = portion.over_replicas.is_narrow ? shard / 2 : 0;
  return {.weights = policy.transient_weights ? elements * element_bytes(policy.compute) : 0,
          .gradients = policy.transient_gradients ? gradients : 0,
          .narrowed = portion.over_shards.is_narrow ? gradients / 2 : narrowed_by_replicas,
          .deferred = policy.defers_shard_gradient() ? shard : 0};
}

}  // namespace

Footprint::Portion& Footprint::portion_of(const std::vector<ParameterShape>& unit, bool is_frozen,
                                          const Layout& layout, const Platform& platform) {
  const MeshShape& mesh = layout.mesh;
  const Sharding sharding = sharding_of(unit);
  const ShardPolicy policy =
      policy_for(sharding, is_frozen, mesh, in_own_precision(unit, layout.policy));
  for (Portion& portion : portions) {
    if (portion.sharding == sharding && portion.is_frozen == is_frozen &&
        portion.policy.compute == policy.compute) {
      return portion;
    }
  }
  return portions.emplace_back(Portion{sharding, is_frozen, policy, mesh.size(sharding.sharded),
                                       mesh.size(sharding.replicated),
                                       route_over_shards(layout, platform, sharding),
                                       route_over_replicas(layout, platform, sharding)});
}

Footprint::Footprint(const ModelShape& model, const Layout& layout, const Platform& platform)
    : stages(model.stages.size()) {
  const MeshShape& mesh = layout.mesh;
  const int64_t weight_bytes = element_bytes(layout.policy.compute);
  // The last rank has the largest share of what does not divide evenly.
  const int64_t rank = mesh.world_size() - 1;

  const auto count_sums = [&](const ParameterShape& parameter) {
    const Shape& shape = parameter.tensors.front().shape;
    if (parameter.role == Role::experts && parameter.name.ends_with("down_proj")) {
      forward_sums += shape[1];
      backward_sums += shape[1];
    }
    if (parameter.role != Role::projection) return;
    if (parameter.split == Split::inputs) forward_sums += shape[0];
    if (parameter.split == Split::outputs) backward_sums += shape[1];
  };

  std::vector<Stage> of_units;
  std::map<std::string, int64_t> inner_widths;
  for (const auto& unit : model.units) {
    const UnitLayout arranged(unit, mesh, rank);
    Portion& portion = portion_of(unit, /*is_frozen=*/false, layout, platform);
    portion.trained += arranged.size;
    of_units.push_back(passing_bytes(portion, arranged.size));
    // Other ranks' experts come one block at a time.
    const int64_t blocks = arranged.experts > 0 ? 1 : mesh.tensor;
    const bool is_split = mesh.tensor > 1 || (arranged.experts > 0 && mesh.expert > 1);
    saving =
        std::max(saving, arranged.size * element_bytes(DType::fp32) * (is_split ? 1 + blocks : 1));
    for (const ParameterShape& parameter : unit) {
      count_sums(parameter);
      // The experts' adapters keep nothing.
      if (!parameter.name.ends_with(down_suffix) || arranged.experts > 0) continue;
      const int64_t width = std::ssize(parameter.tensors) * parameter.tensors.front().shape[0];
      inner_widths[parameter.name.substr(0, parameter.name.size() - down_suffix.size())] = width;
      adapter_activations += width;
    }
  }
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (const size_t unit : model.stages[stage]) {
      stages[stage].weights += of_units[unit].weights;
      stages[stage].gradients += of_units[unit].gradients;
      stages[stage].narrowed += of_units[unit].narrowed;
      stages[stage].deferred += of_units[unit].deferred;
    }
  }
  first_trained_stage =
      std::ranges::find_if_not(model.stages, &std::vector<size_t>::empty) - model.stages.begin();
  shares_gradients = std::ranges::find_first_of(model.stages.front(), model.stages.back()) !=
                     model.stages.front().end();

  std::vector<int64_t> sizes;
  for (const auto& unit : model.frozen_units) {
    const FrozenLayout arranged(unit, mesh, rank, layout.policy.compute);
    Portion& portion = portion_of(unit, /*is_frozen=*/true, layout, platform);
    portion.frozen += arranged.bytes;
    sizes.push_back(portion.policy.transient_weights ? arranged.bytes : 0);
    for (size_t i = 0; i < unit.size(); ++i) {
      count_sums(unit[i]);
      const FrozenParameter& parameter = arranged.parameters[i];
      if (unit[i].tensors.size() > 1 && parameter.placed.shape.size() == 2) {
        joined_factors +=
            parameter.placed.shape[0] * inner_widths[module_of(unit[i].name)] * weight_bytes;
      }
      if (parameter.format.kind == Quantization::none) continue;
      // Experts are expanded one at a time.
      const Shape& shape = parameter.placed.shape;
      // Mixed parts are expanded first, and then joined.
      const int64_t copies = unit[i].plain_parts.empty() ? 1 : 2;
      expanded = std::max(expanded, copies * shape[shape.size() - 2] * shape.back() * weight_bytes);
    }
  }
  for (size_t stage = 0; stage < model.frozen_stages.size(); ++stage) {
    for (const size_t unit : model.frozen_stages[stage]) stages[stage].weights += sizes[unit];
  }
}

}  // namespace xlaunch
