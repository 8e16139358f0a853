#pragma once

#include <optional>
#include <string>

#include "env/worker/vault.h"
#include "launcher/options/options.h"
#include "launcher/options/program.h"
#include "launcher/supervisor/job.h"

namespace xlaunch {

// The launcher's part in snapshots: it holds the node's Vault, and knows nothing of what is in it.
class SnapshotKeeper {
 public:
  SnapshotKeeper(const LaunchOptions& options, const Program& program);

  // Call it for each attempt that this node has a part in, whether or not it starts workers.
  void join(int attempt);
  // What the workers of this attempt need in their environment.
  Variables variables_for(const Job& job, const Placement& placement);
  bool holds_snapshot() const { return vault_.holds_snapshot(); }
  // The process that saves the newest snapshot of a job that has ended badly, if there may be one.
  std::optional<SpawnRequest> rescuer(const Job& job) const;

 private:
  const Program& program_;
  int earlier_starts_;
  Vault vault_;
  Vault::Terms terms_;
  // The last that this node had a part in.
  int attempt_ = -1;
};

}  // namespace xlaunch
