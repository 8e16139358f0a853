#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/folder/saved.h"
#include "runtime/job/model/model_config.h"
#include "runtime/job/plan/layout.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"

// The facts that a job is resolved against, as plain values. The launcher gathers them before a
// start, and the workers again once they know their world.
namespace xlaunch {

// What one rank runs on. Where ranks differ, each field is the least that any of them has.
struct Hardware {
  std::string name;
  Processor processor = Processor::cpu;
  int64_t memory_bytes = 0;
  bool has_bf16 = false;
  // Beside a GPU: the rank's share of the host's memory, if that is known.
  std::optional<int64_t> host_bytes;
  bool is_assumed = false;
  bool has_nvlink = false;
  // A bound on the memory that is spent on speed, other than `memory_bytes`. It has no part in the
  // choice of a strategy.
  std::optional<int64_t> spendable_bytes;
};

// The file system that will hold the output folder.
struct Disk {
  std::string folder;
  double free_bytes = 0;
};

// What the nodes have for snapshots. The bytes are a rank's share on the node with the least, and
// include what the job's snapshots hold already. They are empty where they are not known.
struct SnapshotRoom {
  // False if another launcher has started the ranks.
  bool has_vault = true;
  // Before training takes its own.
  std::optional<int64_t> host_bytes;
  std::optional<int64_t> disk_bytes;
  // The largest file that a process may write.
  std::optional<int64_t> file_bytes;
  // A worker of this job has run out of the host's memory.
  bool spares_memory = false;
  // Of the largest node, where that is more than Machine::ranks_per_node.
  int64_t most_ranks_per_node = 0;
};

struct Machine {
  Hardware hardware;
  int64_t world_size = 1;
  int64_t ranks_per_node = 1;
  // Only the launcher looks for these two: a node's GPUs that the job leaves unused, and the disk.
  int64_t idle_gpus = 0;
  std::optional<Disk> disk;
  SnapshotRoom snapshots;

  bool has_disk_for(int64_t rank_bytes) const {
    return rank_bytes <= snapshots.disk_bytes.value_or(rank_bytes);
  }
  int64_t nodes() const { return world_size / ranks_per_node; }
  Platform platform() const { return {hardware.processor, ranks_per_node, hardware.has_nvlink}; }
};

struct Situation {
  JobSpec job;
  ModelConfig model;
  // The teacher, or the reward models in the order of reward_funcs, as far as they are at hand.
  std::vector<ModelConfig> other_models;
  // Empty unless the model's weights have been read, which only the workers do.
  std::string model_fingerprint;
  // Empty if the data has not been read, or if the prepare step refused it or the adapter.
  std::optional<Inputs> inputs;
  bool are_inputs_refused = false;
  Machine machine;
  Saved saved;

  // The most that the objective samples after a prompt; 0 if it samples nothing.
  int64_t sampled_tokens() const;
  // Data that has not been read counts as one example of the greatest length allowed.
  DataSize size_of_rows() const;
  // The same with the longest completions.
  DataSize size_of_data() const;
  // The same without what the two answers of a pair, or the completions of a group, must share.
  ExampleCosts example_costs(int64_t global_batch, int64_t teams) const;
};

}  // namespace xlaunch
