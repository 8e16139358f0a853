#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/comm/mesh.h"
#include "runtime/python/depot.h"
#include "runtime/script/script_plan.h"

namespace xlaunch {

// A Python program's ranks, as the engine sees them. Its groups are process groups that the program
// has made with torch.distributed, so they use its back end, its store and its timeouts.
//
// There is one in a process, and it lasts until the process ends. A rank that ends well first waits
// for the others, which may still read its shards.
class ScriptWorld {
 public:
  // Collective. `control` and `depot` name two Gloo groups of all ranks, and are empty on one rank
  // alone. `node` is the same number for just the ranks of one machine.
  static void open(const std::string& control, const std::string& depot, int64_t node,
                   c10::Device device);
  static ScriptWorld& instance();

  int64_t rank() const { return control_.rank(); }
  c10::Device device() const { return device_; }
  Depot& depot() { return depot_; }
  // False in a child that the program has forked, such as a data loader's.
  bool is_own_process() const;

  // The rest are collective.

  // For each of some numbers, the greatest that any rank gives.
  std::vector<int64_t> most(const std::vector<int64_t>& own);
  void barrier() { most({0}); }
  // `card_bytes` is what is free on this rank's accelerator, if it has one.
  ScriptMachine machine(int64_t card_bytes);
  // `names` has the name of a process group for each of ScriptPlan::groups() that has this rank.
  Mesh make_mesh(const MeshShape& shape, const std::map<std::string, std::string>& names);

 private:
  ScriptWorld(const std::string& control, const std::string& depot, int64_t node,
              c10::Device device);

  c10::Device device_;
  int pid_;
  Group control_;
  Depot depot_;
  std::vector<std::string> node_of_rank_;
  std::map<std::string, Group> groups_by_name_;
};

}  // namespace xlaunch
