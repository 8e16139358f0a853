#include "apps/worker/collective_check.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <limits>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/machine.h"
#include "runtime/agent/core.h"

namespace xlaunch {

namespace {

constexpr int64_t buffer_elements = int64_t{4} << 20;
constexpr int rounds = 3;

enum class Collective { all_reduce, reduce_scatter, all_gather, all_to_all };

const char* name_of(Collective collective) {
  return std::array{"all-reduce", "reduce-scatter", "all-gather", "all-to-all"}.at(
      static_cast<size_t>(collective));
}

// One collective on one group. Each rank gives a pattern plus its rank: whole numbers that differ
// by place and by rank, and whose sums fp32 holds exactly.
class Trial {
 public:
  Trial(Group& group, Collective collective, c10::Device device)
      : group_(group),
        collective_(collective),
        pattern_(at::arange(buffer_elements / group.size() * group.size(), at::kFloat)
                     .remainder_(251)
                     .to(device)),
        buffer_(pattern_.clone()) {}

  int64_t bytes() const { return static_cast<int64_t>(buffer_.nbytes()); }
  void fill() {
    buffer_.copy_(pattern_).add_(group_.rank());
    finish();
  }

  void run() {
    if (collective_ == Collective::all_to_all) {
      const std::vector<int64_t> counts(group_.size(), buffer_.numel() / group_.size());
      const at::Tensor sent = std::exchange(buffer_, buffer_.new_empty(buffer_.sizes()));
      group_.all_to_all(buffer_, counts, sent, counts).wait();
      return finish();
    }
    (collective_ == Collective::all_reduce       ? group_.all_reduce(buffer_)
     : collective_ == Collective::reduce_scatter ? group_.reduce_scatter(buffer_)
                                                 : group_.all_gather(buffer_))
        .wait();
    finish();
  }

  bool is_right() const {
    const int64_t ranks = group_.size();
    const at::Tensor owners = at::arange(ranks, pattern_.options()).unsqueeze(1);
    if (collective_ == Collective::all_to_all) {
      return buffer_.equal(group_.own_part(pattern_).add(owners).flatten());
    }
    if (collective_ == Collective::all_gather) {
      return buffer_.equal(pattern_.view({ranks, -1}).add(owners).flatten());
    }
    const at::Tensor sum = pattern_.mul(ranks).add_(ranks * (ranks - 1) / 2);
    return collective_ == Collective::all_reduce
               ? buffer_.equal(sum)
               : group_.own_part(buffer_).equal(group_.own_part(sum));
  }

 private:
  // Reading an element waits for whatever a GPU has queued.
  void finish() const { buffer_[0].item(); }

  Group& group_;
  Collective collective_;
  at::Tensor pattern_;
  at::Tensor buffer_;
};

// Collective over the whole job. A round takes as long as its slowest rank, and the best counts.
void check(Agent::Core& agent, std::string_view axis, Group& group, Collective collective) {
  Group& world = agent.control();
  Trial trial(group, collective, agent.device());
  double best_seconds = std::numeric_limits<double>::infinity();
  for (int round = 0; round < rounds; ++round) {
    agent.heartbeat().enter(Phase::evaluating, 0);
    trial.fill();
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    trial.run();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best_seconds = std::min(best_seconds, world.reduce_numbers({taken.count()}, Reduction::max)[0]);
    world.together([&] {
      if (!trial.is_right()) {
        fail("rank {} on {} got a wrong {} along the {} axis; check that node's memory and network",
             world.rank(), host_name(), name_of(collective), axis);
      }
      return "";
    });
  }
  if (world.rank() != 0) return;
  const auto bytes = static_cast<double>(trial.bytes());
  fmt::print("  {:<10} {:>5}  {:<15} {:>9} {:>12}/s  correct\n", axis, group.size(),
             name_of(collective), format_bytes(bytes), format_bytes(bytes / best_seconds));
}

}  // namespace

int check_collectives(Agent& agent, const JobSpec& job) {
  Agent::Core& core = agent.core();
  const Layout layout = make_layout(job.layout, job.layout.strategy.value_or(Strategy::zero3),
                                    DType::fp32, agent.world_size());
  Mesh mesh = core.make_mesh(layout.mesh);
  if (agent.rank() == 0 && agent.world_size() > 1) {
    fmt::print("  {:<10} {:>5}  {:<15} {:>9} {:>14}\n", "axis", "ranks", "collective", "buffer",
               "speed");
  }
  for (const MeshAxis& each : mesh_axes) {
    Group& group = mesh.group(each.axis);
    if (group.size() == 1) continue;
    for (const Collective collective :
         {Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather}) {
      check(core, each.name, group, collective);
    }
  }
  if (layout.mesh.expert > 1) check(core, "expert", mesh.expert_group(), Collective::all_to_all);
  if (layout.mesh.context > 1) check(core, "team", mesh.team_group(), Collective::all_to_all);
  if (agent.rank() != 0) return 0;
  if (agent.world_size() == 1) {
    fmt::print("The one rank starts, and has nobody to talk to; --num_processes 2 tests more.\n");
  } else {
    fmt::print("All {} ranks on {} node(s) passed.\n", agent.world_size(), core.env().node_count);
  }
  std::fflush(stdout);
  return 0;
}

}  // namespace xlaunch
