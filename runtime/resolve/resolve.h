#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/job/model/model_shape.h"
#include "runtime/job/plan/fitting.h"
#include "runtime/resolve/situation.h"

namespace xlaunch {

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

// A sentence for the job's user. Its kind says who prints it, so that none appears twice.
struct Notice {
  enum class Kind {
    hint,     // the launcher, unless it is to be quiet
    warning,  // the launcher
    start,    // the first worker, as training starts
  };
  Kind kind = Kind::hint;
  std::string text;
};

// All that is decided about a job before memory is allocated.
struct Plan {
  // As given, but that the job's adapter has the tokens that it trains.
  Situation situation;
  // Why the job cannot go on from its checkpoint, if it cannot. The workers refuse with this, and
  // `xlaunch plan` reports it beside the rest.
  std::optional<std::string> objection;

  // Where training starts, after step situation.saved.step(), and its global batch.
  RunState state;
  // Empty if it depends on data that has not been read.
  std::optional<int64_t> steps;
  // The output folder holds the very run that the job asks for, finished.
  bool has_nothing_left = false;

  // Of the model with its adapters.
  ModelShape shape;
  DType precision = DType::fp32;
  // Of the experts' balance loss, with 0 for none.
  double balance_weight = 0;
  // The smallest micro-batch that the job's settings allow.
  int64_t least_tokens = 0;
  // What was chosen before a restart or a resume. The micro-batch stays only while it fits.
  std::optional<Strategy> earlier_strategy;
  std::optional<int64_t> earlier_tokens;
  Candidate chosen;
  int64_t eval_batch_tokens = 0;

  std::vector<Notice> notices;

  // The texts of the notices that the launcher prints.
  std::vector<std::string> warnings(bool is_quiet = false) const;
};

// Decides where a job starts, its batch, its steps, its precision and its layout. `xlaunch plan`,
// `xlaunch train` and the workers all call this, and nothing after it decides any of those again.
//
// Pure: it reads no file and no variable, and prints nothing. Refuses settings that cannot hold in
// this situation. A job that does not fit its memory is not refused: `chosen.fits` says so.
Plan resolve(Situation situation);

// Refuses sizes that the world cannot hold. Every strategy gives this mesh's teams().
MeshShape check_mesh(const JobSpec& job, int64_t world_size);

// What the plan's job would cost in this layout, with micro-batches of this size.
Candidate evaluate(const Plan& plan, const Layout& layout, int64_t micro_batch_tokens);

// The same once the memory that the layout leaves over is spent on speed, without changing the
// update: on larger micro-batches, on running fewer layers again, and on keeping the activations
// that would be remade. What the job's settings fix stays as it is.
Candidate evaluate(const Plan& plan, const Layout& layout);

// The most checkpoints that exist at once, as far as the plan can tell.
int64_t checkpoints_kept(const Plan& plan);
// At least, for the final model and so many checkpoints.
double disk_bytes(const Situation& situation, int64_t checkpoints);

// The last two steps of resolve().

// The strategy that the job names; else the fastest that fits, with checkpointing or offload only
// if none fits without and the job has not ruled them out. Failing that, the smallest.
Layout choose_layout(const Plan& plan);
// Adds what will not stop the job, and its user would want to know.
void add_notices(Plan& plan);

}  // namespace xlaunch
