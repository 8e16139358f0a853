#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/job/plan/memory_plan.h"

// Fits a job to its hardware: the choices that resolve() makes, and the flags that would mend a
// misfit.
namespace xlaunch {

// Each needs less memory than the one before.
inline constexpr std::array all_strategies{Strategy::ddp, Strategy::zero1, Strategy::zero2,
                                           Strategy::zero3};

// What was asked for, or else the fastest. A GPU without bf16 takes fp16 in its place.
DType choose_precision(std::optional<DType> asked, Processor processor, bool has_bf16);

// What a job needs from one rank, before its layout is known.
struct Demand {
  DType compute = DType::fp32;
  int64_t world_size = 1;
  int64_t micro_batch_tokens = 0;
  bool accumulates = false;
  int64_t available_bytes = 0;
  Platform platform;
  // What `auto` chose before a restart.
  std::optional<Strategy> earlier_choice;
  // `accumulates` is about a usual update, and this about the fullest.
  bool can_accumulate = true;
};

// The strategy that the job names; else the fastest that fits, with checkpointing or offload only
// if none fits without and the job has not ruled them out. Failing that, the smallest.
Layout choose_layout(const JobSpec& job, const ModelConfig& model, const Demand& demand);

// Empty if the world or the model does not allow it. `spec` names its strategy.
std::optional<Layout> try_layout(const ModelConfig& model, const LayoutSpec& spec, DType compute,
                                 int64_t world_size);

// A job that needs too much memory as it is.
struct Misfit {
  LayoutSpec given;
  Layout chosen;
  int64_t micro_batch_tokens = 0;
  int64_t longest_example = 0;
  Processor processor = Processor::cpu;
  bool host_is_short = false;
  // False once the plan has proved wrong: the flags then leave nothing to be chosen by it.
  bool trusts_auto = true;
};

using Fits = std::function<bool(const Layout&, int64_t micro_batch_tokens)>;

// Each is "--name" or "--name value".
using Flags = std::vector<std::string>;
using Confirms = std::function<bool(const Flags&)>;

// The fewest flags that make the job fit on so many ranks without changing its result, if any do.
// They leave out offload if that can be, since it costs far more time than any other change.
// Only flags that `confirms` accepts are offered.
std::optional<Flags> fewest_flags(const ModelConfig& model, const Misfit& job, int64_t world_size,
                                  const Fits& fits, const Confirms& confirms = {});

// A way to train less than the job asks for, in less memory.
struct LighterTraining {
  const char* name;
  Flags flags;
  AdapterSpec adapter;
};

// LoRA and QLoRA, as far as they are lighter than the job.
std::vector<LighterTraining> lighter_trainings(const JobSpec& job);

}  // namespace xlaunch
