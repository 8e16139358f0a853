#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/job/settings/job_spec.h"
#include "runtime/tensors/axes.h"

namespace xlaunch {

// How many ranks lie along each axis.
struct MeshShape {
  int64_t replicate = 1;
  int64_t shard = 1;
  int64_t tensor = 1;
  // Divides the data ranks, and is taken from the fastest of them: from `shard` as far as it can.
  int64_t expert = 1;
  // So many neighbouring data ranks form a team, which splits the same rows among its ranks.
  int64_t context = 1;

  int64_t size(Axes axes) const;
  int64_t world_size() const { return size(Axes().others()); }
  int64_t data_ranks() const { return size(data_axes); }
  int64_t teams() const { return data_ranks() / context; }
  // The ranks of the team of `rank` that have its place on the tensor axis, in rising order.
  std::vector<int64_t> team_of(int64_t rank) const;
  // How far apart the nearest two ranks along `axes` lie.
  int64_t stride(Axes axes) const;
  // The place of `rank` among ranks_along(axes, rank).
  int64_t index(Axes axes, int64_t rank) const;
  // The ranks that differ from `rank` only on `axes`, in rising order, `rank` included.
  std::vector<int64_t> ranks_along(Axes axes, int64_t rank) const;
};

struct MeshAxis {
  Axis axis;
  std::string_view name;
};

// Ranks are numbered with the last axis fastest, so that the busiest groups share a node.
inline constexpr std::array mesh_axes{MeshAxis{Axis::replicate, "replicate"},
                                      MeshAxis{Axis::shard, "shard"},
                                      MeshAxis{Axis::tensor, "tensor"}};

// How long a unit's buffers live, and where. The engine knows this and no strategy's name.
struct ShardPolicy {
  DType compute = DType::fp32;
  // The whole gradient exists for one stage's backward pass, rather than for the update.
  bool transient_gradients = false;
  // The whole weights exist for one use, rather than for the run.
  bool transient_weights = false;
  bool offload_optimizer = false;
  bool offload_param = false;
  bool recompute = false;
  // Under `recompute`, the layers from the first on that run again. Empty: all of them.
  std::optional<int64_t> recomputed_layers;
  // Whether the backward pass computes the outputs of norms and of the MLP's activation again.
  bool remake = true;
  // Whether gradients cross a network or PCIe in 16 bits.
  bool narrows_gradients = false;
  // Whether the inputs of recomputed layers wait beside the device: on the host, or on its disk.
  bool offload_activations = false;
  // The most tokens that go through the part of a layer after attention at once, or 0 for all.
  std::optional<int64_t> tile_tokens;

  // Tiles change the rounding, so their size must not follow the free memory.
  int64_t tile_tokens_on(bool is_gpu) const { return tile_tokens.value_or(is_gpu ? 16384 : 4096); }
  bool offloads() const { return offload_optimizer || offload_param || offload_activations; }
  int64_t recomputed_of(int64_t layers) const {
    return recompute ? std::min(recomputed_layers.value_or(layers), layers) : 0;
  }
  // Whether the optimizer updates the very shard that is gathered. That must lie on its side, and
  // be in fp32 or else be rounded by the copy that begins each gather.
  bool master_is_weights() const {
    return offload_optimizer == offload_param &&
           (compute == DType::fp32 || (transient_weights && !offload_param));
  }
  // Whether the shard's gradient has memory only from its first reduction to the update's end, and
  // so can take that of the activations which the backward pass has done with.
  bool defers_shard_gradient() const { return transient_gradients && !offload_optimizer; }
};

// The policy of a unit that lies on the mesh as `sharding` says. It differs from the job's if the
// unit is not sharded where others are, as experts are not whose axis takes up all of `shard`.
ShardPolicy policy_for(const Sharding& sharding, bool is_frozen, const MeshShape& mesh,
                       ShardPolicy policy);

struct Layout {
  Strategy strategy = Strategy::ddp;
  MeshShape mesh;
  ShardPolicy policy;
};

std::string_view name_of(Strategy strategy);

// Refuses sizes that do not multiply to the world size, or that the strategy cannot use.
Layout make_layout(const LayoutSpec& spec, Strategy strategy, DType compute, int64_t world_size);

// "zero2 on 2 replicate x 2 shard x 1 tensor, activation checkpointing"
std::string describe(const Layout& layout);

enum class Processor { cpu, gpu };

// What the ranks of a job run on, and what joins them.
struct Platform {
  Processor processor = Processor::cpu;
  int64_t ranks_per_node = std::numeric_limits<int64_t>::max();
  bool has_nvlink = false;

  bool is_gpu() const { return processor == Processor::gpu; }
};

// The rounds in which `ranks` exchange 16-bit gradients, as the number of ranks that meet in each:
// neighbours first and nodes last, so that a link which many share carries sums and not every term.
// On PCIe, more than four cards usually lie behind several switches or sockets.
std::vector<int64_t> exchange_rounds(int64_t ranks, int64_t ranks_per_node, bool is_on_pcie);

// How the ranks along one axis of the mesh sum their gradients.
struct GradientRoute {
  // Each round is one collective. There are none on an axis of one rank.
  int64_t rounds = 0;
  // In 16 bits, as they do under 16-bit precision over a network or PCIe.
  bool is_narrow = false;
};

// What the plan expects of GradientSum, which decides from the groups that it really gets.
GradientRoute route_over_shards(const Layout& layout, const Platform& platform,
                                const Sharding& sharding = {});
GradientRoute route_over_replicas(const Layout& layout, const Platform& platform,
                                  const Sharding& sharding = {});

}  // namespace xlaunch
