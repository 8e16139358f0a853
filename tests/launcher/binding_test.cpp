#include "launcher/host/binding.h"

#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <numeric>

#include "tests/support/scratch.h"

namespace xlaunch::test {
namespace {

using Ids = std::vector<int>;

// Two sockets of two caches of two cores, as hwloc describes them. CPUs n and n + 8 share a core.
std::vector<Cpu> two_sockets(Ids allowed = {}) {
  if (allowed.empty()) allowed.resize(16), std::iota(allowed.begin(), allowed.end(), 0);
  ::setenv("HWLOC_SYNTHETIC",
           "pack:2 [numa] l3:2 core:2 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)", 1);
  std::vector<Cpu> topology = load_topology(allowed);
  ::unsetenv("HWLOC_SYNTHETIC");
  REQUIRE(topology.size() == allowed.size());
  return topology;
}

std::vector<Ids> cpus_of(const std::vector<CpuShare>& shares) {
  std::vector<Ids> cpus;
  cpus.reserve(shares.size());
  for (const CpuShare& share : shares) cpus.push_back(share.cpus);
  return cpus;
}

TEST_CASE("without hwloc the kernel's files give the same shares") {
  const Scratch root;
  Ids allowed;
  for (int id = 0; id < 16; ++id) {
    const auto write = [&](const std::string& name, int width) {
      const int first = id % 8 / width * width;
      root.write(
          fmt::format("sys/devices/system/cpu/cpu{}/{}", id, name),
          fmt::format("{}-{},{}-{}\n", first, first + width - 1, first + 8, first + width + 7));
    };
    write("topology/thread_siblings_list", 1);
    write("cache/index3/shared_cpu_list", 2);
    write("topology/core_siblings_list", 4);
    write(fmt::format("node{}/cpulist", id % 8 / 4), 4);
    if (id != 5) allowed.push_back(id);
  }
  const std::vector<Cpu> topology = read_kernel_topology(allowed, root.path());
  for (const Binding binding :
       {Binding::exclusive, Binding::node, Binding::socket, Binding::core_complex}) {
    for (const size_t workers : {2, 3, 7}) {
      const std::vector<Ids> near(workers);
      CHECK(cpus_of(divide_cpus(topology, near, binding, {})) ==
            cpus_of(divide_cpus(two_sockets(allowed), near, binding, {})));
    }
  }
  CHECK(read_kernel_topology({0, 16}, root.path()).empty());
}

TEST_CASE("workers get whole neighbouring cores, and a thread for each") {
  const auto shares = divide_cpus(two_sockets(), std::vector<Ids>(4), Binding::exclusive, {});
  CHECK(cpus_of(shares) ==
        std::vector<Ids>{{0, 8, 1, 9}, {2, 10, 3, 11}, {4, 12, 5, 13}, {6, 14, 7, 15}});
  CHECK(shares[0].threads == 2);
}

TEST_CASE("any number of workers share the CPUs without overlap, or stay unbound") {
  const auto topology = two_sockets();
  for (size_t workers = 1; workers <= 20; ++workers) {
    std::multiset<int> used;
    for (const CpuShare& share :
         divide_cpus(topology, std::vector<Ids>(workers), Binding::exclusive, {})) {
      CHECK(share.cpus.empty() == (workers > 16));
      used.insert(share.cpus.begin(), share.cpus.end());
    }
    CHECK(used.size() == (workers > 16 ? 0 : 16));
    CHECK(std::set(used.begin(), used.end()).size() == used.size());
  }
}

TEST_CASE("workers stay near their GPUs, if the allowed CPUs are") {
  const Ids second_socket = {4, 5, 6, 7, 12, 13, 14, 15};
  const std::vector<Ids> near = {second_socket, second_socket};
  CHECK(cpus_of(divide_cpus(two_sockets(), near, Binding::exclusive, {})) ==
        std::vector<Ids>{{4, 12, 5, 13}, {6, 14, 7, 15}});
  CHECK(cpus_of(divide_cpus(two_sockets({0, 1, 8, 9}), near, Binding::exclusive, {})) ==
        std::vector<Ids>{{0, 8}, {1, 9}});
}

TEST_CASE("torchrun's wider modes take in the rest of a cache, node or socket") {
  const auto last = [](Binding binding) {
    return divide_cpus(two_sockets(), std::vector<Ids>(8), binding, {}).back().cpus;
  };
  CHECK(last(Binding::core_complex) == Ids{6, 14, 7, 15});
  CHECK(last(Binding::node) == Ids{4, 12, 5, 13, 6, 14, 7, 15});
  CHECK(last(Binding::socket) == last(Binding::node));
  CHECK(last(Binding::none).empty());
}

TEST_CASE("a quota limits the threads") {
  CHECK(divide_cpus(two_sockets(), std::vector<Ids>(2), Binding::exclusive, 5.0)[0].threads == 2);
  CHECK(divide_cpus(two_sockets(), std::vector<Ids>(2), Binding::exclusive, 0.5)[0].threads == 1);
}

}  // namespace
}  // namespace xlaunch::test
