#include "runtime/job/plan/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "env/base/error.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace {

[[noreturn]] void refuse_sizes(const LayoutSpec& spec, int64_t world_size) {
  std::vector<std::string> given;
  if (spec.replicate) given.push_back(fmt::format("dp_replicate_size {}", *spec.replicate));
  if (spec.shard) given.push_back(fmt::format("dp_shard_size {}", *spec.shard));
  if (spec.tensor > 1) given.push_back(fmt::format("tp_size {}", spec.tensor));
  const int64_t product = spec.replicate.value_or(1) * spec.shard.value_or(1) * spec.tensor;
  refuse(
      "{} does not {} the world size of {}; use --num_processes {}, or sizes from {} that multiply "
      "to {}",
      fmt::join(given, " x "), spec.replicate && spec.shard ? "equal" : "divide", world_size,
      product, fmt::join(divisors(world_size), ", "), world_size);
}

MeshShape make_mesh(const LayoutSpec& spec, Strategy strategy, int64_t world_size) {
  MeshShape mesh{spec.replicate.value_or(1), spec.shard.value_or(1), spec.tensor};
  if (strategy == Strategy::ddp && mesh.shard > 1) {
    refuse("strategy ddp does not shard, but dp_shard_size is {}; use zero1, zero2 or zero3",
           mesh.shard);
  }
  const int64_t left_over = world_size / mesh.world_size();
  if (world_size % mesh.world_size() != 0 || (spec.replicate && spec.shard && left_over != 1)) {
    refuse_sizes(spec, world_size);
  }
  const bool to_replicas = !spec.replicate && (spec.shard || strategy == Strategy::ddp);
  (to_replicas ? mesh.replicate : mesh.shard) *= left_over;
  if (strategy == Strategy::ddp && mesh.shard > 1) {
    refuse(
        "strategy ddp needs dp_replicate_size {} for {} ranks, not {}; use that, or zero1, zero2 "
        "or zero3",
        mesh.data_ranks(), world_size, mesh.replicate);
  }
  for (const auto& [name, size] : {std::pair{"ep_size", spec.expert}, {"cp_size", spec.context}}) {
    if (mesh.data_ranks() % size == 0) continue;
    refuse("{} {} does not divide the {} data rank(s){}; use --num_processes {}, or one of {}",
           name, size, mesh.data_ranks(),
           mesh.tensor > 1 ? fmt::format(" that tp_size {} leaves", mesh.tensor) : "",
           round_up(mesh.data_ranks(), std::lcm(spec.expert, spec.context)) * mesh.tensor,
           fmt::join(divisors(mesh.data_ranks()), ", "));
  }
  mesh.expert = spec.expert;
  mesh.context = spec.context;
  return mesh;
}

struct Factor {
  Axes axes;
  int64_t size = 1;
};

// What the axes are made of, slowest first.
std::array<Factor, 5> factors_of(const MeshShape& mesh) {
  constexpr Axes replicate = Axis::replicate;
  constexpr Axes shard = Axis::shard;
  const int64_t of_shard = std::gcd(mesh.expert, mesh.shard);
  const int64_t of_replicate = mesh.expert / of_shard;
  return {{{replicate.without(Axis::expert), mesh.replicate / of_replicate},
           {replicate.within(Axis::expert), of_replicate},
           {shard.without(Axis::expert), mesh.shard / of_shard},
           {shard.within(Axis::expert), of_shard},
           {Axis::tensor, mesh.tensor}}};
}

GradientRoute route_of(Axes axes, const Layout& layout, const Platform& platform) {
  const int64_t ranks = layout.mesh.size(axes);
  if (ranks == 1) return {};
  const int64_t local =
      std::clamp<int64_t>(platform.ranks_per_node / layout.mesh.stride(axes), 1, ranks);
  const bool is_on_pcie = platform.is_gpu() && !platform.has_nvlink;
  if (!layout.policy.narrows_gradients || (local == ranks && !is_on_pcie)) return {.rounds = 1};
  return {.rounds = std::ssize(exchange_rounds(ranks, local, is_on_pcie)), .is_narrow = true};
}

}  // namespace

int64_t MeshShape::size(Axes axes) const {
  int64_t ranks = 1;
  for (const Factor& each : factors_of(*this)) ranks *= axes.has(each.axes) ? each.size : 1;
  return ranks;
}

int64_t MeshShape::stride(Axes axes) const {
  int64_t faster = 1;
  for (const Factor& each : factors_of(*this)) {
    faster = axes.has(each.axes) && each.size > 1 ? 1 : faster * each.size;
  }
  return faster;
}

int64_t MeshShape::index(Axes axes, int64_t rank) const {
  int64_t place = 0;
  int64_t apart = world_size();
  for (const Factor& each : factors_of(*this)) {
    apart /= each.size;
    if (axes.has(each.axes)) place = place * each.size + rank / apart % each.size;
  }
  return place;
}

std::vector<int64_t> MeshShape::ranks_along(Axes axes, int64_t rank) const {
  const int64_t elsewhere = index(axes.others(), rank);
  std::vector<int64_t> ranks;
  for (int64_t peer = 0; peer < world_size(); ++peer) {
    if (index(axes.others(), peer) == elsewhere) ranks.push_back(peer);
  }
  return ranks;
}

std::vector<int64_t> MeshShape::team_of(int64_t rank) const {
  const std::vector<int64_t> all = ranks_along(data_axes, rank);
  const auto first = all.begin() + index(data_axes, rank) / context * context;
  return {first, first + context};
}

ShardPolicy policy_for(const Sharding& sharding, bool is_frozen, const MeshShape& mesh,
                       ShardPolicy policy) {
  if (mesh.shard == 1 || mesh.size(sharding.sharded) > 1) return policy;
  policy.transient_gradients &= policy.offload_optimizer;
  // Rounding the master weights for each use still saves a 16-bit copy of them.
  policy.transient_weights &= policy.offload_param || (!is_frozen && policy.compute != DType::fp32);
  return policy;
}

std::string_view name_of(Strategy strategy) {
  return std::array{"ddp", "zero1", "zero2", "zero3"}.at(static_cast<size_t>(strategy));
}

Layout make_layout(const LayoutSpec& spec, Strategy strategy, DType compute, int64_t world_size) {
  const MeshShape mesh = make_mesh(spec, strategy, world_size);
  // Releasing a buffer gains nothing when this rank's shard of it is all of it, on the same device.
  const bool sharded = mesh.shard > 1;
  return {
      strategy,
      mesh,
      {.compute = compute,
       .transient_gradients = strategy >= Strategy::zero2 && (sharded || spec.offload_optimizer),
       .transient_weights = strategy == Strategy::zero3 && (sharded || spec.offload_param),
       .offload_optimizer = spec.offload_optimizer,
       .offload_param = spec.offload_param,
       .recompute = spec.recompute,
       .recomputed_layers = spec.recomputed_layers,
       .remake = spec.remake.value_or(true),
       .narrows_gradients = compute != DType::fp32 && !spec.reduces_in_fp32,
       .offload_activations = spec.offload_activations,
       // Ranks that exchange rows for their experts would need equally many tiles.
       .tile_tokens = mesh.expert > 1 ? 0 : spec.tile_tokens}};
}

std::string describe(const Layout& layout) {
  const MeshShape& mesh = layout.mesh;
  std::string text(name_of(layout.strategy));
  if (mesh.tensor > 1 || (mesh.replicate > 1 && mesh.shard > 1)) {
    text += fmt::format(" on {} replicate x {} shard x {} tensor", mesh.replicate, mesh.shard,
                        mesh.tensor);
  }
  if (mesh.expert > 1) text += fmt::format(", experts over {} ranks", mesh.expert);
  if (mesh.context > 1) text += fmt::format(", rows over {} ranks", mesh.context);
  if (layout.policy.recompute) {
    text += ", activation checkpointing";
    const int64_t layers = layout.policy.recomputed_of(all_layers);
    if (layers < all_layers) text += fmt::format(" in {} layer{}", layers, layers == 1 ? "" : "s");
  }
  if (layout.policy.offload_activations) text += ", activations offloaded";
  if (layout.policy.offload_optimizer) text += ", optimizer on the host";
  if (layout.policy.offload_param) text += ", weights on the host";
  return text;
}

std::vector<int64_t> exchange_rounds(int64_t ranks, int64_t ranks_per_node, bool is_on_pcie) {
  constexpr int64_t most_behind_one_link = 4;
  const int64_t local = ranks % ranks_per_node == 0 ? ranks_per_node : 1;
  int64_t nearest = is_on_pcie ? std::min(local, most_behind_one_link) : local;
  while (local % nearest != 0) --nearest;
  std::vector<int64_t> rounds{nearest, local / nearest, ranks / local};
  std::erase(rounds, 1);
  return rounds;
}

GradientRoute route_over_shards(const Layout& layout, const Platform& platform,
                                const Sharding& sharding) {
  return route_of(sharding.sharded, layout, platform);
}

GradientRoute route_over_replicas(const Layout& layout, const Platform& platform,
                                  const Sharding& sharding) {
  GradientRoute route = route_of(sharding.replicated, layout, platform);
  // The replicas gather the parts that each has summed.
  if (route.is_narrow) ++route.rounds;
  return route;
}

}  // namespace xlaunch
