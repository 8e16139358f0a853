#pragma once

#include <cstdint>

#include "env/base/file.h"

namespace xlaunch {

// The folders superseded-N within a run's folder hold results that the run has left behind. They
// are neither resumed from nor counted against a limit. All of this is for the folder's owner.

// The first such name that is free.
fs::path next_superseded(const fs::path& output);
// The run goes on in its own logs, and cuts the metrics back, so these are copies.
void copy_logs(const fs::path& output, const fs::path& folder);
void link_model(const fs::path& output, const fs::path& folder);

// For a run whose best step no longer counts: keeps that checkpoint and the final model.
void keep_former_best(const fs::path& output, int64_t best_step);

// A first save may be of a run that is being stopped as a mistake, or that has diverged. So
// the run that it replaces is only outgoing: it becomes a superseded-N, which the same job removes
// if it trains on. `logs` is the folder that holds its logs.
void make_outgoing(const fs::path& output, const fs::path& logs);
void drop_outgoing_run(const fs::path& output);
// Makes what an earlier job left outgoing stay for good.
void keep_outgoing_run(const fs::path& output);

}  // namespace xlaunch
