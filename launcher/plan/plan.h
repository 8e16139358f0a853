#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/plan/hardware.h"
#include "launcher/plan/saved_progress.h"
#include "runtime/job/plan/spare_memory.h"

namespace xlaunch {

struct JobRequest;

// All that a plan is made from.
struct Situation {
  JobSpec job;
  ModelConfig model;
  std::optional<DataSize> data;
  Hardware hardware;
  int nodes = 1;
  int local_workers = 1;
  // Those that are visible here and that the job will not use.
  int idle_gpus = 0;
  // Where the job came from, so that advice can be tried on the same command.
  const JobRequest* request = nullptr;
  // `train` would refuse the data or the adapter, so the plan is made without the data.
  bool are_inputs_refused = false;

  int64_t world_size() const { return int64_t{nodes} * local_workers; }
  Platform platform() const { return {hardware.processor, local_workers, hardware.has_nvlink}; }
  // Data that has not been read counts as one example of the greatest length allowed.
  DataSize size_of_data() const;
};

// One way to run the job, and what it costs a rank.
struct Candidate {
  Layout layout;
  int64_t micro_batch_tokens = 0;
  int64_t micro_batches = 0;
  MemoryPlan memory;
  // Sent for each update, by ring collectives.
  int64_t sent_bytes = 0;
  // What offloading needs beyond the rank's share of the host, where that is known.
  int64_t host_shortfall = 0;
  bool fits = false;
};

struct Plan {
  Situation situation;
  std::optional<SavedProgress> resumed;
  int64_t global_batch = 0;
  // Empty if it depends on data that the plan has not seen.
  std::optional<int64_t> steps;
  // With the least micro-batch that the job's settings allow.
  Demand demand;
  Candidate chosen;
};

// Refuses sizes that the world cannot hold. Every strategy gives this mesh's data_ranks().
MeshShape check_mesh(const JobSpec& job, int64_t world_size);

// Makes the choices that the workers will make, with the same functions.
Plan make_plan(Situation situation);

// What the plan's job would cost in another layout, or with smaller micro-batches.
Candidate evaluate(const Plan& plan, const Layout& layout, int64_t micro_batch_tokens);

// The same with the use that the workers would make of the memory which the layout leaves over.
Candidate evaluate(const Plan& plan, const Layout& layout);

// Each strategy with and without checkpointing, then offload and tensor parallelism.
std::vector<Candidate> other_layouts(const Plan& plan);

// What will not stop the job, and that its user would want to know before it starts.
std::vector<std::string> warnings_about(const Plan& plan);

// The warning that the checkpoints will fill the disk, if they will.
std::optional<std::string> check_disk(const Plan& plan);

// These refuse a job that does not fit the memory, or whose model does not fit the disk, unless it
// says skip_memory_check.
void require_fit(const Plan& plan);
void require_disk(const Plan& plan);

}  // namespace xlaunch
