#include "runtime/python/script_world.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "env/base/error.h"
#include "env/machine/machine.h"
#include "runtime/agent/tensor_memory.h"
#include "runtime/comm/backend_transport.h"
#include "runtime/comm/shared_memory.h"

namespace xlaunch {

namespace {

// That of torch.distributed's own groups on the CPU.
constexpr std::chrono::minutes shared_memory_timeout{30};

ScriptWorld* the_world = nullptr;

c10::intrusive_ptr<c10d::Backend> backend_named(const std::string& name, c10::DeviceType type) {
  if (name.empty()) return {};
  return c10d::resolve_process_group(name)->getBackend(type);
}

Group group_named(const std::string& name, c10::DeviceType type) {
  const auto backend = backend_named(name, type);
  if (!backend) return {};
  return {backend->getRank(), backend->getSize(), transport_over(backend), nullptr};
}

// Only here is the exit status known: Python's atexit does not tell a failure from a success. After
// a failure the others may be waiting for this rank in a collective, so it must go at once.
void stay_for_peers(int status, void* /*unused*/) {
  if (status != 0 || !the_world->is_own_process()) return;
  std::fflush(nullptr);
  the_world->depot().close();
}

}  // namespace

ScriptWorld::ScriptWorld(const std::string& control, const std::string& depot, int64_t node,
                         c10::Device device)
    : device_(device),
      pid_(::getpid()),
      control_(group_named(control, at::kCPU)),
      depot_(backend_named(depot, at::kCPU)),
      node_of_rank_(control_.exchange(std::to_string(node))) {}

void ScriptWorld::open(const std::string& control, const std::string& depot, int64_t node,
                       c10::Device device) {
  if (device.is_cpu()) keep_tensors_in_arena();
  the_world = new ScriptWorld(control, depot, node, device);
  ::on_exit(stay_for_peers, nullptr);
}

ScriptWorld& ScriptWorld::instance() {
  if (the_world == nullptr) fail("the engine was used before its ranks had met");
  return *the_world;
}

bool ScriptWorld::is_own_process() const {
  return ::getpid() == pid_;
}

std::vector<int64_t> ScriptWorld::most(const std::vector<int64_t>& own) {
  const auto all = control_.reduce_numbers({own.begin(), own.end()}, Reduction::max);
  return {all.begin(), all.end()};
}

ScriptMachine ScriptWorld::machine(int64_t card_bytes) {
  const int64_t neighbours = std::ranges::count(node_of_rank_, node_of_rank_[rank()]);
  const int64_t bytes = device_.is_cpu() ? available_memory_bytes() / neighbours : card_bytes;
  const std::vector<int64_t> least = most({-bytes, -neighbours});
  return {
      control_.size(), {device_.is_cpu() ? Processor::cpu : Processor::gpu, -least[1]}, -least[0]};
}

Mesh ScriptWorld::make_mesh(const MeshShape& shape,
                            const std::map<std::string, std::string>& names) {
  return {shape, rank(), [this, names](const std::vector<int64_t>& ranks, Axes axes) -> Group& {
            const std::string& name = names.at(group_key(ranks, axes));
            const auto [entry, is_new] = groups_by_name_.try_emplace(name);
            Group& group = entry->second;
            if (!is_new) return group;
            group = group_named(name, device_.type());
            if (device_.is_cpu() && node_of_rank_[ranks.front()] == node_of_rank_[ranks.back()]) {
              const bool overlaps = !axes.has(Axis::tensor) && axes != Axis::expert;
              group =
                  prefer_shared_memory(std::move(group), shared_memory_timeout, overlaps, nullptr);
            }
            return group;
          }};
}

}  // namespace xlaunch
