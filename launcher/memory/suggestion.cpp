#include "launcher/memory/suggestion.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>
#include <vector>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/words.h"
#include "launcher/cluster/shell.h"
#include "runtime/job/settings/given_settings.h"
#include "runtime/resolve/resolve.h"

namespace xlaunch {
namespace {

constexpr int64_t assumed_length = 1024;
constexpr int64_t suggested_lora_rank = 16;
constexpr int most_suggested_ranks = 1024;
// The script has failed even if its plan fits, so a way must also need this much less.
constexpr double least_saving = 0.1;

// A script's job, as it ran or as it might.
struct ScriptJob {
  ScriptModel model;
  int world_size = 1;
  int ranks_per_node = 1;
};

std::vector<std::string> plan_flags(const ScriptModel& model) {
  std::vector<std::string> flags;
  const auto add = [&](const char* flag, const auto& value) {
    flags.insert(flags.end(), {flag, fmt::to_string(value)});
  };
  add("--strategy", model.strategy);
  if (model.dtype == "float16") {
    add("--mixed_precision", "fp16");
  } else if (!model.dtype.empty()) {
    add("--mixed_precision", model.dtype == "float32" && !model.autocasts ? "no" : "bf16");
  }
  add("--per_device_train_batch_size", std::max<int64_t>(model.rows, 1));
  add("--max_length", model.length > 0 ? model.length : assumed_length);
  // Autograd keeps what the engine could make again.
  add("--remake_activations", false);
  add("--tile_tokens", 0);
  if (model.recomputes) {
    flags.emplace_back("--gradient_checkpointing");
    add("--recomputed_layers", "all");
  }
  if (model.lora_rank == 0) return flags;
  add("--lora_r", model.lora_rank);
  if (!model.lora_targets.empty()) flags.emplace_back("--lora_target_modules");
  flags.insert(flags.end(), model.lora_targets.begin(), model.lora_targets.end());
  if (model.quantized_bits > 0) {
    flags.push_back(fmt::format("--load_in_{}bit", model.quantized_bits));
  }
  return flags;
}

std::string plan_command_for(const Scene& scene, const ScriptModel& model,
                             const std::optional<Hardware>& hardware) {
  std::string command = fmt::format("xlaunch --num_processes {}", scene.world_size);
  if (scene.nodes > 1) command += fmt::format(" --num_machines {}", scene.nodes);
  if (hardware && hardware->processor == Processor::cpu) command += " --cpu";
  command += " plan --model_name_or_path " + quote_for_shell(model.name);
  if (hardware && hardware->is_assumed) command += " --assume_device " + hardware->name;
  for (const std::string& flag : plan_flags(model)) {
    command += fmt::format(" {}", quote_for_shell(flag));
  }
  return command;
}

std::string describe_job(const ScriptModel& model) {
  std::string trained = "all weights trained";
  if (model.lora_rank > 0) trained = model.quantized_bits > 0 ? "QLoRA" : "LoRA";
  return fmt::format("{}, {}{}, {}", trained, model.strategy == "ddp" ? "not sharded" : "sharded",
                     model.recomputes ? ", gradient checkpointing" : "",
                     model.rows > 0
                         ? fmt::format("batches of {} x {} tokens", model.rows, model.length)
                         : fmt::format("assuming batches of 1 x {} tokens", assumed_length));
}

class ScriptAdviser {
 public:
  ScriptAdviser(ScriptJob job, Hardware hardware)
      : job_(std::move(job)),
        hardware_(std::move(hardware)),
        config_(read_model_config(job_.model.config_file)),
        planned_bytes_(bytes_of(job_)) {}

  int64_t planned_bytes() const { return planned_bytes_; }

  // Those that keep the result come first.
  std::string ways() {
    const bool keeps_result = offer(job_, "");
    ScriptJob lighter = job_;
    bool has_lighter = false;
    if (lighter.model.lora_rank == 0) {
      lighter.model.lora_rank = suggested_lora_rank;
      has_lighter = offer(lighter, "LoRA");
    }
    if (!keeps_result && !has_lighter && lighter.model.quantized_bits != 4) {
      lighter.model.quantized_bits = 4;
      offer(lighter, "LoRA over 4-bit weights (QLoRA)");
    }
    // More ranks on a CPU only divide the same memory.
    if (!keeps_result && hardware_.processor == Processor::gpu) offer_more_gpus();
    return rows_;
  }

 private:
  struct Step {
    const char* words;
    std::function<void(ScriptModel&)> take;
  };

  int64_t bytes_of(const ScriptJob& job) const {
    std::vector<std::string> flags = plan_flags(job.model);
    flags.insert(flags.end(), {"--model_name_or_path", job.model.config_file.parent_path()});
    Objections objections;
    std::vector<std::string> nulls;
    const JobSettings settings = read_job_settings(flags, objections, nulls);
    objections.refuse_if_any();
    const Plan plan = resolve({.job = make_job_spec(settings, DataNeed::optional),
                               .model = config_,
                               .machine = {hardware_, job.world_size, job.ranks_per_node}});
    return evaluate(plan, plan.chosen.layout, plan.least_tokens).memory.total();
  }

  // What the job has not done yet, of all that leaves its result as it is.
  static std::vector<Step> steps_for(const ScriptJob& job) {
    std::vector<Step> steps;
    if (job.world_size > 1 && job.model.strategy != "zero3") {
      steps.push_back({"sharding by FSDP or ZeRO-3", [](ScriptModel& m) { m.strategy = "zero3"; }});
    }
    if (!job.model.recomputes) {
      steps.push_back({"gradient checkpointing", [](ScriptModel& m) { m.recomputes = true; }});
    }
    if (job.model.rows > 1) {
      steps.push_back(
          {"batches of 1 and gradient accumulation", [](ScriptModel& m) { m.rows = 1; }});
    }
    return steps;
  }

  // Offers `job`, which `how` describes, with each smallest set of steps that makes it fit.
  bool offer(const ScriptJob& job, const std::string& how) {
    const std::vector<Step> steps = steps_for(job);
    const auto most =
        std::min(hardware_.memory_bytes,
                 static_cast<int64_t>((1 - least_saving) * static_cast<double>(planned_bytes_)));
    const size_t before = rows_.size();
    for (int count = 0; count <= std::ssize(steps) && rows_.size() == before; ++count) {
      for (unsigned chosen = 0; chosen < 1U << steps.size(); ++chosen) {
        if (std::popcount(chosen) != count) continue;
        ScriptJob tried = job;
        std::vector<std::string> words(how.empty() ? 0 : 1, how);
        for (size_t index = 0; index < steps.size(); ++index) {
          if ((chosen >> index & 1) == 0) continue;
          steps[index].take(tried.model);
          words.emplace_back(steps[index].words);
        }
        if (const int64_t bytes = bytes_of(tried); bytes <= most) {
          rows_ += size_row(bytes, fmt::to_string(fmt::join(words, ", ")));
        }
      }
    }
    return rows_.size() > before;
  }

  void offer_more_gpus() {
    ScriptJob larger = job_;
    for (larger.world_size *= 2; larger.world_size <= most_suggested_ranks;
         larger.world_size *= 2) {
      if (offer(larger, count_text(larger.world_size, "such GPU"))) return;
    }
  }

  ScriptJob job_;
  Hardware hardware_;
  ModelConfig config_;
  int64_t planned_bytes_;
  std::string rows_;
};

std::string plan_lines(const Scene& scene, const ScriptModel& model, const Hardware& hardware,
                       bool has_cause) {
  ScriptAdviser adviser({model, scene.world_size, static_cast<int>(scene.ranks.size())}, hardware);
  const bool fits = adviser.planned_bytes() <= hardware.memory_bytes;
  std::string text = fmt::format("\n  the plan for this job ({}) is {} a rank, where each has {}",
                                 describe_job(model), size_text(adviser.planned_bytes()),
                                 size_text(hardware.memory_bytes));
  if (fits && has_cause) return text;
  if (fits) text += "; so `xlaunch train` would fit, and the script needs more than that";
  const std::string ways = adviser.ways();
  if (!ways.empty()) {
    return fmt::format("{}\n  by the plan, it would {} with:{}", text, fits ? "need less" : "fit",
                       ways);
  }
  return fits ? text : text + "\n  by the plan, nothing would fit here, not even QLoRA";
}

}  // namespace

std::string suggest_plan(const Scene& scene, const MemoryAccount& account) {
  if (!scene.model) return "";
  const ScriptModel& model = *scene.model;
  std::string text;
  std::error_code absent;
  try {
    if (account.hardware && fs::is_regular_file(model.config_file, absent)) {
      text = plan_lines(scene, model, *account.hardware, !account.causes.empty());
    }
  } catch (const Refusal& refusal) {
    // Its place is a copy of the config that will be gone, and its remedy is for `train`.
    std::string_view reason = refusal.what();
    const std::string place = model.config_file.string() + ": ";
    if (reason.starts_with(place)) reason.remove_prefix(place.size());
    return fmt::format("\n  `xlaunch plan` has no advice for this job: {}",
                       reason.substr(0, reason.rfind(", so ")));
  }
  if (model.name.empty()) return text;
  return fmt::format("{}\n  to see the whole plan: {}", text,
                     plan_command_for(scene, model, account.hardware));
}

}  // namespace xlaunch
