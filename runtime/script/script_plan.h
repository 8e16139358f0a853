#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/job/plan/memory_plan.h"
#include "runtime/script/module_outline.h"

namespace xlaunch {

// What the ranks of a script have to work with.
struct ScriptMachine {
  int64_t world_size = 1;
  Platform platform;
  // The least that any rank could use.
  int64_t memory_bytes = 0;
};

// How one module of a Python script lies on the ranks.
struct ScriptPlan {
  // Takes the job's strategy, or else the fastest that fits. Refuses a layout that the module
  // cannot have, and one whose weights, gradients and optimizer state alone do not fit.
  ScriptPlan(ModuleOutline outline, JobSpec spec, const ScriptMachine& given);

  // One line for the user.
  std::string describe() const;
  // The sets of ranks that need a process group, by group_key().
  std::map<std::string, std::vector<int64_t>> groups() const;

  ModuleOutline module;
  JobSpec job;
  ScriptMachine machine;
  ModelShape shape;
  Layout layout;
  MemoryPlan memory;
  // As in TokenBatch.
  int64_t kept_logits = 0;

 private:
  void keep_logits_within(double room);
};

// Names the group of `ranks`, which lie along `axes`.
std::string group_key(const std::vector<int64_t>& ranks, Axes axes);

}  // namespace xlaunch
