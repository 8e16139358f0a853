#pragma once

#include <filesystem>
#include <vector>

#include "launcher/host/binding.h"
#include "launcher/options/options.h"
#include "launcher/options/program.h"
#include "launcher/supervisor/job.h"

namespace xlaunch {

// What workers are started with, and on which CPUs.
class WorkerCommand {
 public:
  // Refuses what the machine cannot give.
  WorkerCommand(const LaunchOptions& options, const Program& program);

  // All but the worker's streams and the variables that name its files.
  SpawnRequest request(const Placement& placement, int local_rank) const;

  // What the workers of that attempt have in NCCL_P2P_DISABLE.
  std::optional<std::string> peer_to_peer_setting(const Placement& placement) const;
  int max_restarts() const { return max_restarts_; }
  const std::vector<CpuShare>& shares() const { return shares_; }

 private:
  void set_threads(Variables& variables, const CpuShare& share) const;

  const LaunchOptions& options_;
  const Program& program_;
  int max_restarts_;
  std::vector<CpuShare> shares_;
  size_t allowed_cpus_;
  // The same for every worker and attempt.
  Variables common_;
};

}  // namespace xlaunch
