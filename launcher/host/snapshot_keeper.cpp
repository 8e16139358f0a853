#include "launcher/host/snapshot_keeper.h"

#include <utility>

namespace xlaunch {

SnapshotKeeper::SnapshotKeeper(const LaunchOptions& options, const Program& program)
    : program_(program),
      earlier_starts_(options.earlier_starts),
      vault_(Vault::create(options.local_workers)) {}

void SnapshotKeeper::join(int attempt) {
  // While this node was away, the run may have gone back behind its snapshots.
  if (attempt > std::exchange(attempt_, attempt) + 1) {
    for (const SnapshotSlot& slot : vault_.slots()) slot.release();
  }
}

Variables SnapshotKeeper::variables_for(const Job& job, const Placement& placement) {
  terms_.first_rank = placement.first_rank;
  if (job.failure && job.failure->kind == Failure::Kind::out_of_memory) terms_.spares_memory = true;
  return {{vault_variable, vault_.describe(terms_)}};
}

std::optional<SpawnRequest> SnapshotKeeper::rescuer(const Job& job) const {
  if (job.attempt != attempt_ || !vault_.holds_snapshot()) return std::nullopt;
  SpawnRequest request{
      .argv = {program_.argv.front(), "rescue", job.id, std::to_string(attempt_ + earlier_starts_),
               std::to_string(job.members.size())},
      .environment = current_environment(),
      .own_session = true,
      // A scheduler sends its signals to every process, and repeats them.
      .signals = Signals::inherited};
  for (const auto& [name, value] : program_.environment) request.environment[name] = value;
  request.environment[vault_variable] = vault_.describe(terms_);
  return request;
}

}  // namespace xlaunch
