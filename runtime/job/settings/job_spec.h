#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/job/settings/adapter_spec.h"
#include "runtime/job/settings/data_spec.h"
#include "runtime/job/settings/objective_spec.h"
#include "runtime/job/settings/settings.h"
#include "runtime/tensors/dtype.h"

namespace xlaunch {

enum class Strategy { ddp, zero1, zero2, zero3 };

inline constexpr int64_t all_layers = INT64_MAX;

struct LayoutSpec {
  std::optional<Strategy> strategy;  // empty: the fastest that fits
  std::optional<int64_t> replicate;
  std::optional<int64_t> shard;
  int64_t tensor = 1;
  int64_t expert = 1;
  int64_t context = 1;
  bool offload_optimizer = false;
  bool offload_param = false;
  bool offload_activations = false;
  std::optional<int64_t> tile_tokens;  // empty: the device's usual number
  bool recompute = false;
  std::optional<int64_t> recomputed_layers;  // empty: as few as memory allows
  std::optional<bool> remake;                // empty: only if memory is short
  bool reduces_in_fp32 = false;
  bool skip_memory_check = false;
};

struct BatchSpec {
  int64_t per_device = 0;
  int64_t accumulation = 0;
  std::optional<int64_t> global;
  std::optional<int64_t> micro_batch_tokens;
  bool shares_prefixes = true;
  int64_t eval_per_device = 0;
  double epochs = 0;
  int64_t max_steps = 0;  // not positive: `epochs` decides
  bool shuffle = true;
  bool drop_last = false;
  std::optional<int64_t> data_seed;
};

enum class Algorithm { adamw, sgd, muon };

// How AdamW's moments are held. `coded` is a byte for each, with a scale for each block of them.
enum class MomentFormat { fp32, bf16, coded };

struct MuonSpec {
  // What the size of a matrix's step is multiplied by; torch.optim.Muon's `adjust_lr_fn`.
  enum class Scaling { match_rms_adamw, original, spectral_unclamped };

  double momentum = 0;
  bool nesterov = true;
  int64_t steps = 0;  // of the Newton-Schulz iteration
  Scaling scaling = Scaling::match_rms_adamw;
  double learning_rate = 0;  // the matrices' own peak, if one is given
  double rate_ratio = 1;     // of the matrices' learning rate to the others'
};

struct OptimizerSpec {
  Algorithm algorithm = Algorithm::adamw;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double momentum = 0;
  double weight_decay = 0;
  bool decay_all = false;  // norms and biases too
  bool bias_correction = true;
  double max_grad_norm = 0;  // not positive: no clipping
  MomentFormat moments = MomentFormat::fp32;
  MuonSpec muon;
};

struct ScheduleSpec {
  double learning_rate = 0;
  std::string type;
  std::map<std::string, std::string> arguments;
  double warmup_steps = 0;  // below 1: a fraction of all steps
  double warmup_ratio = 0;
  std::optional<int64_t> max_warmup_steps;
};

struct LossScaleSpec {
  double fixed = 0;  // 0: dynamic
  int64_t initial_power = 0;
  int64_t window = 0;
  int64_t hysteresis = 0;
  bool consecutive_hysteresis = false;
  double minimum = 0;
};

// When something recurs.
struct Interval {
  enum class Every { never, steps, epoch, best };
  Every unit = Every::never;
  double steps = 0;  // below 1: a fraction of all steps
};

// Where a job keeps its state between checkpoints. Where there is no room, it takes the next.
enum class SnapshotPlace { memory, disk, checkpoints, nowhere };

struct OutputSpec {
  std::string folder;
  bool overwrite = false;
  std::optional<DType> dtype;  // empty: the input's
  Interval logging;
  bool log_first_step = false;
  Interval evaluation;
  double eval_delay = 0;  // in the unit of `evaluation`
  Interval saving;
  std::optional<int64_t> save_limit;
  bool load_best = false;
  std::optional<int64_t> patience;
  double patience_threshold = 0;
  std::string resume;  // empty, "auto" or a path
  bool ignore_data_skip = false;
  SnapshotPlace snapshots = SnapshotPlace::memory;
};

// What a run records beyond what every run does.
struct WatchSpec {
  bool profile = false;
  std::optional<int64_t> profile_from;  // empty: the first update of this start
  int64_t profile_steps = 0;
  bool tensorboard = false;
  std::string logging_dir;  // empty: inside the output folder
  bool mlflow = false;
  bool wandb = false;
  // Where one is empty, the tracker's own variables and defaults hold.
  std::string run_name;
  std::string project;
  std::string mlflow_uri;
  std::string wandb_entity;
  std::string wandb_mode;
};

// Where the result is uploaded.
struct PushSpec {
  bool is_wanted = false;
  std::string repository;  // empty: the name of the output folder
  std::string branch;      // empty: main
  bool is_private = true;
};

// A training job: defaults, recipe and flags, merged and validated. The settings table fills every
// field and holds the defaults.
struct JobSpec {
  ModelSpec model;
  DataSpec data;
  ObjectiveSpec objective;
  AdapterSpec adapter;
  LayoutSpec layout;
  std::optional<DType> precision;  // empty: the fastest that the hardware has
  bool tf32 = false;
  bool portable_dropout = false;
  BatchSpec batch;
  OptimizerSpec optimizer;
  ScheduleSpec schedule;
  LossScaleSpec loss_scale;
  // Of the experts' balance loss. If it is not given, Plan::balance_weight is the model's.
  double balance_weight = 0;
  OutputSpec output;
  WatchSpec watch;
  PushSpec push;
  bool trains = true;
  int64_t seed = 0;
  bool use_cpu = false;
  int64_t collective_timeout_seconds = 0;
  // What the user gave, and where.
  JobSettings settings;

  bool is_quick_start() const { return model.name_or_path.empty() && !data.is_named(); }
};

// A plan can do without data, and training cannot.
enum class DataNeed { required, optional };

// Refuses a bad value or combination, naming where each part came from.
JobSpec make_job_spec(const JobSettings& settings, DataNeed data = DataNeed::required);

// A sentence for each given setting that another one puts out of use. Such pairs are common in
// files that people share, so they are announced rather than refused.
std::vector<std::string> idle_settings(const JobSpec& job);

}  // namespace xlaunch
