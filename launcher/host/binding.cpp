#include "launcher/host/binding.h"

#include <algorithm>
#include <cmath>

#include "env/base/error.h"
#include "env/machine/cgroup.h"
#include "env/machine/devices.h"
#include "env/machine/gpus.h"

namespace xlaunch {
namespace {

using Cpus = std::vector<Cpu>;

std::vector<int> distinct(const Cpus& cpus, int Cpu::* part) {
  std::vector<int> values;
  for (const Cpu& cpu : cpus) {
    if (values.empty() || values.back() != cpu.*part) values.push_back(cpu.*part);
  }
  return values;
}

Cpus select(const Cpus& cpus, int Cpu::* part, const std::set<int>& values) {
  Cpus selected;
  std::ranges::copy_if(cpus, std::back_inserter(selected),
                       [&](const Cpu& cpu) { return values.contains(cpu.*part); });
  return selected;
}

// The `index`th of `count` slices: of cores, or else of hardware threads. Empty if both are too
// few.
Cpus slice(const Cpus& pool, size_t index, size_t count) {
  for (const auto part : {&Cpu::core, &Cpu::id}) {
    const std::vector<int> units = distinct(pool, part);
    if (units.size() < count) continue;
    const auto bound = [&](size_t slice) {
      return units.begin() + static_cast<ptrdiff_t>(slice * units.size() / count);
    };
    return select(pool, part, {bound(index), bound(index + 1)});
  }
  return {};
}

Cpus widen(const Cpus& share, const Cpus& topology, Binding binding) {
  if (binding == Binding::none) return {};
  if (binding == Binding::exclusive) return share;
  const auto part = binding == Binding::node     ? &Cpu::numa_node
                    : binding == Binding::socket ? &Cpu::socket
                                                 : &Cpu::cache;
  const std::vector<int> touched = distinct(share, part);
  return select(topology, part, {touched.begin(), touched.end()});
}

Cpus flat_topology(const std::vector<int>& allowed) {
  Cpus cpus;
  for (const int id : allowed) cpus.push_back({.id = id, .core = id});
  return cpus;
}

}  // namespace

std::vector<CpuShare> divide_cpus(const Cpus& topology, const std::vector<std::vector<int>>& near,
                                  Binding binding, std::optional<double> quota) {
  const size_t workers = near.size();
  std::vector<Cpus> shares;
  for (auto own = near.begin(); own != near.end(); ++own) {
    shares.push_back(slice(select(topology, &Cpu::id, {own->begin(), own->end()}),
                           std::count(near.begin(), own, *own), std::ranges::count(near, *own)));
  }
  // A scheduler may have granted CPUs that are far from the GPUs.
  if (std::ranges::any_of(shares, &Cpus::empty)) {
    for (size_t index = 0; index < workers; ++index) {
      shares[index] = slice(topology, index, workers);
    }
  }

  std::vector<CpuShare> result(workers);
  for (size_t index = 0; index < workers; ++index) {
    for (const Cpu& cpu : widen(shares[index], topology, binding)) {
      result[index].cpus.push_back(cpu.id);
    }
    auto threads = static_cast<double>(distinct(shares[index], &Cpu::core).size());
    if (quota) threads = std::min(threads, std::floor(*quota / static_cast<double>(workers)));
    result[index].threads = std::max(static_cast<int>(threads), 1);
  }
  return result;
}

std::vector<CpuShare> share_cpus(const LaunchOptions& options) {
  const auto workers = static_cast<size_t>(options.local_workers);
  const bool asked = options.given.contains("numa_binding");
  const Binding binding = workers == 1 && !asked ? Binding::none : options.binding;
  const std::vector<int> allowed = allowed_cpus();

  std::vector<std::vector<int>> near(workers);
  for (size_t index = 0; index < std::min(workers, options.gpus.size()); ++index) {
    if (const Gpu* gpu = find_gpu(installed_gpus(), options.gpus[index])) {
      near[index] = gpu->near_cpus;
    }
  }
  // hwloc takes milliseconds to load, so it is left out where it cannot change the answer.
  Cpus topology;
  if (asked || (workers > 1 && allowed.size() > workers)) {
    topology = load_topology(allowed);
    if (topology.empty()) topology = read_kernel_topology(allowed);
    if (topology.empty()) {
      notice("found no libhwloc and no topology in /sys; dividing the CPUs by their numbers");
    }
  }
  if (topology.empty()) topology = flat_topology(allowed);
  return divide_cpus(topology, near, binding, Cgroup().cpu_quota());
}

}  // namespace xlaunch
