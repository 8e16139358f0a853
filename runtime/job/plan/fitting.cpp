#include "runtime/job/plan/fitting.h"

#include <algorithm>
#include <set>

#include "env/base/error.h"
#include "runtime/job/plan/spread_experts.h"

namespace xlaunch {

namespace {

// The job's own wishes, with what `auto` added.
LayoutSpec spec_in_force(const Misfit& job) {
  LayoutSpec spec = job.given;
  spec.strategy = job.chosen.strategy;
  spec.recompute = job.chosen.policy.recompute;
  spec.recomputed_layers.reset();
  spec.remake = true;
  spec.offload_optimizer = job.chosen.policy.offload_optimizer;
  spec.offload_param = job.chosen.policy.offload_param;
  spec.offload_activations = job.chosen.policy.offload_activations;
  return spec;
}

// Each saves more memory than the one before, and takes longer. Where it is the host that is short,
// they begin without offload.
std::vector<LayoutSpec> leaner_specs(const Misfit& job) {
  const bool can_offload = job.processor == Processor::gpu;
  std::vector<LayoutSpec> specs;
  for (int offloads = 0; offloads <= (can_offload ? 2 : 0); ++offloads) {
    // Activations are kept, recomputed, or recomputed from inputs that are offloaded.
    for (int dropped = 0; dropped <= 2; ++dropped) {
      for (const Strategy strategy : all_strategies) {
        LayoutSpec spec = spec_in_force(job);
        if (strategy < *spec.strategy) continue;
        if (job.host_is_short) {
          spec.offload_optimizer = spec.offload_param = spec.offload_activations = false;
        }
        spec.strategy = strategy;
        spec.recompute |= dropped >= 1;
        spec.offload_activations |= dropped >= 2;
        spec.offload_optimizer |= offloads >= 1;
        spec.offload_param |= offloads >= 2;
        specs.push_back(spec);
      }
    }
  }
  return specs;
}

std::vector<std::string> flags_for(const LayoutSpec& spec, const LayoutSpec& given) {
  std::vector<std::string> flags;
  // `auto` chooses ddp only where there is nothing to shard, and then always tries it first.
  if (spec.strategy != given.strategy.value_or(Strategy::ddp)) {
    flags.push_back(fmt::format("--strategy {}", name_of(*spec.strategy)));
  }
  const bool offloads_anew = spec.offload_activations && !given.offload_activations;
  if (spec.recompute && (!given.recompute || offloads_anew)) {
    flags.emplace_back("--gradient_checkpointing");
  }
  if (spec.offload_activations != given.offload_activations) {
    flags.emplace_back(offloads_anew ? "--offload_activations" : "--offload_activations false");
  }
  for (const auto& [name, is_on] : {std::pair{"offload_optimizer", &LayoutSpec::offload_optimizer},
                                    {"offload_param", &LayoutSpec::offload_param}}) {
    if (spec.*is_on == given.*is_on) continue;
    flags.push_back(fmt::format("--{} {}", name, spec.*is_on ? "cpu" : "none"));
  }
  return flags;
}

}  // namespace

std::optional<Layout> try_layout(const ModelConfig& model, const LayoutSpec& spec, DType compute,
                                 int64_t world_size) {
  if (spec.offload_param && spec.strategy != Strategy::zero3) return std::nullopt;
  try {
    check_split_sizes(model, spec);
    return make_layout(spec, *spec.strategy, compute, world_size);
  } catch (const Refusal&) {
    return std::nullopt;
  }
}

std::optional<Flags> fewest_flags(const ModelConfig& model, const Misfit& job, int64_t world_size,
                                  const Fits& fits, const Confirms& confirms) {
  const LayoutSpec in_force = spec_in_force(job);
  std::optional<std::vector<std::string>> best;
  int best_offloads = 0;
  std::set<std::string> tried;
  for (const LayoutSpec& spec : leaner_specs(job)) {
    const int offloads = (spec.offload_activations ? 1 : 0) + (spec.offload_optimizer ? 2 : 0) +
                         (spec.offload_param ? 2 : 0);
    if (best && offloads > best_offloads) break;
    const auto layout = try_layout(model, spec, job.chosen.policy.compute, world_size);
    // Savings that are in force already make several specs the same.
    if (!layout || !tried.insert(describe(*layout)).second) continue;
    int64_t tokens = job.micro_batch_tokens;
    while (!fits(*layout, tokens) && tokens > job.longest_example) {
      tokens = std::max(tokens / 2, job.longest_example);
    }
    if (!fits(*layout, tokens)) continue;
    // What `auto` added by itself, it adds again; a named strategy must bring it along.
    const bool stays_auto = job.trusts_auto && spec.strategy == in_force.strategy;
    auto flags = flags_for(spec, stays_auto ? in_force : job.given);
    if (spec.recompute && job.given.recomputed_layers.value_or(job.trusts_auto ? all_layers : 0) <
                              std::ssize(model.blocks)) {
      flags.emplace_back("--recomputed_layers all");
    }
    if (!job.given.remake.value_or(job.trusts_auto)) flags.emplace_back("--remake_activations");
    if (tokens != job.micro_batch_tokens || !job.trusts_auto) {
      flags.push_back(fmt::format("--micro_batch_tokens {}", tokens));
    }
    if ((best && flags.size() >= best->size()) || (confirms && !confirms(flags))) continue;
    best = std::move(flags);
    best_offloads = offloads;
  }
  return best;
}

std::vector<LighterTraining> lighter_trainings(const JobSpec& job, const ModelConfig& model) {
  std::vector<LighterTraining> trainings;
  LighterTraining next{"LoRA", {}, job.adapter};
  if (!job.adapter.is_used) {
    next.adapter.is_used = true;
    next.flags.emplace_back("--use_peft");
    if (job.adapter.targets.is_empty()) {
      next.adapter.targets.pattern = all_linear;
      next.flags.push_back(fmt::format("--lora_target_modules {}", all_linear));
    }
    trainings.push_back(next);
  }
  if (model.packing.is_used()) return trainings;
  const Quantization held = job.adapter.quantization;
  if (held == Quantization::int8) next.flags.emplace_back("--load_in_8bit false");
  if (held == Quantization::int8 || held == Quantization::none) {
    next.name = "QLoRA";
    next.adapter.quantization = Quantization::nf4;
    next.flags.emplace_back("--load_in_4bit");
    trainings.push_back(next);
  }
  return trainings;
}

}  // namespace xlaunch
