#include "launcher/plan/advice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/plan/hardware.h"

namespace xlaunch {
namespace {

constexpr int64_t most_suggested_ranks = 1024;
constexpr int64_t shortest_suggested_length = 128;

Flags joined(Flags first, const Flags& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Two flags that contradict each other are refused. So where another tool's flag gave a setting,
// such as --zero_stage or --fsdp, that flag is given again with the new value.
std::string respell(const std::string& flag, const JobSettings& settings) {
  const size_t space = flag.find(' ');
  if (space == std::string::npos) return flag;
  const std::string name = flag.substr(2, space - 2);
  const std::string value = flag.substr(space + 1);
  const auto source_of = [&](const std::string& setting) {
    const Setting* held = settings.find(setting);
    std::string source = held != nullptr ? held->source : "";
    if (source.starts_with("--")) std::replace(source.begin() + 2, source.end(), '-', '_');
    return source;
  };
  const std::string source = source_of(name);
  if (source.starts_with("--offload_")) return fmt::format("{} {}", source, value);
  if (name != "strategy") return flag;
  if (source == "--zero_stage") return fmt::format("{} {}", source, value.back());
  if (!source.starts_with("--fsdp") || value == "zero1") return flag;
  const char* sharding = value == "zero3" ? "full_shard" : "shard_grad_op";
  return source_of("offload_optimizer") == "--fsdp" && source == "--fsdp"
             ? fmt::format(R"(--fsdp "{} offload")", sharding)
             : fmt::format("{} {}", source, sharding);
}

class Adviser {
 public:
  Adviser(const Plan& plan, const JobRequest& request) : plan_(plan), request_(request) {}

  std::vector<Advice> run() {
    const Situation& here = plan_.situation;
    bool keeps_result = offer("with the same result", here, {}, /*changes_result=*/false);
    if (!keeps_result) keeps_result = offer_split_rows("", here);
    if (!keeps_result && here.machine.idle_gpus > 0) keeps_result = offer_all_gpus();
    // A checkpoint cannot go on as another kind of training.
    if (!here.saved.checkpoint) {
      for (const LighterTraining& lighter : lighter_trainings(here.job, here.model)) {
        offer(fmt::format("with {}", lighter.name), here, lighter.flags, /*changes_result=*/true);
      }
      if (!keeps_result && !here.job.adapter.is_used) {
        for (const char* type : {"bf16", "8bit"}) {
          if (offer(fmt::format("with AdamW's moments in {}", type), here,
                    {fmt::format("--adam_moment_dtype {}", type)}, /*changes_result=*/true)) {
            break;
          }
        }
      }
      if (ways_.empty()) offer_shorter_examples();
    }
    // More ranks on one CPU only divide the same memory.
    if (!keeps_result && here.machine.hardware.processor == Processor::gpu) offer_more_machines();
    return std::move(ways_);
  }

 private:
  // The plan of the job's command with `flags` added, unless that command would be refused.
  std::optional<Plan> replan(Situation situation, const Flags& flags) const {
    try {
      situation.job = make_job_spec(request_.settings_with(flags), DataNeed::optional);
      return resolve(std::move(situation));
    } catch (const Refusal&) {
      return std::nullopt;
    }
  }

  // Offers `flags`, with the fewest others that make the job fit. `launch` leads to `situation`.
  bool offer(std::string how, const Situation& situation, Flags flags, bool changes_result,
             const Flags& launch = {}) {
    auto plan = replan(situation, flags);
    if (!plan) return false;
    if (!plan->chosen.fits) {
      const auto with = [&](const Flags& more) {
        Flags all = flags;
        for (const std::string& flag : more) all.push_back(respell(flag, situation.job.settings));
        return all;
      };
      const Misfit misfit{.given = plan->situation.job.layout,
                          .chosen = plan->chosen.layout,
                          .micro_batch_tokens = plan->least_tokens,
                          .longest_example = plan->situation.size_of_data().longest,
                          .processor = situation.machine.hardware.processor,
                          .host_is_short = plan->chosen.host_shortfall > 0};
      const auto more = fewest_flags(
          situation.model, misfit, situation.machine.world_size,
          [&](const Layout& layout, int64_t tokens) {
            return evaluate(*plan, layout, tokens).fits;
          },
          [&](const Flags& tried) {
            const auto checked = replan(situation, with(tried));
            return checked && checked->chosen.fits;
          });
      if (!more) return false;
      flags = with(*more);
      plan = replan(situation, flags);
      if (!plan) return false;
    }
    if (plan->state.global_batch != plan_.state.global_batch) {
      how += fmt::format(", at a global batch of {}", plan->state.global_batch);
      changes_result = true;
    }
    ways_.push_back({std::move(how), fmt::format("{}", fmt::join(joined(launch, flags), " ")),
                     changes_result, situation.machine.nodes(), plan->chosen.memory.total()});
    return true;
  }

  // Keeps the global batch on other ranks. Sizes that were given must still multiply out to it,
  // and where they cannot, each rank takes one example.
  Flags batch_flags(const Situation& larger) const {
    const JobSpec& job = larger.job;
    const int64_t ranks =
        std::max<int64_t>(larger.machine.world_size / (job.layout.tensor * job.layout.context), 1);
    if (!job.settings.has("per_device_train_batch_size") ||
        !job.settings.has("gradient_accumulation_steps")) {
      return {fmt::format("--global_batch_size {}", plan_.state.global_batch)};
    }
    const int64_t share = std::max<int64_t>(plan_.state.global_batch / ranks, 1);
    const int64_t rows = std::gcd(share, job.batch.per_device);
    return {fmt::format("--global_batch_size {}", share * ranks),
            fmt::format("--per_device_train_batch_size {}", rows),
            fmt::format("--gradient_accumulation_steps {}", share / rows)};
  }

  // In the spelling of the job's own command, since two names for one setting are refused.
  Flags launch_flags_for(const Situation& larger) const {
    const Settings& given = request_.launch.given;
    const auto is_flag = [&](const char* name) {
      return given.contains(name) && given.at(name).source.starts_with("--");
    };
    Flags flags;
    if (larger.machine.nodes() != plan_.situation.machine.nodes()) {
      flags.push_back(fmt::format("{} {}",
                                  is_flag("nnodes") ? given.at("nnodes").source : "--num_machines",
                                  larger.machine.nodes()));
    }
    if (is_flag("nproc_per_node") &&
        larger.machine.ranks_per_node != plan_.situation.machine.ranks_per_node) {
      flags.push_back(fmt::format("--nproc_per_node {}", larger.machine.ranks_per_node));
    }
    if (!is_flag("nproc_per_node") || given.contains("num_processes")) {
      flags.push_back(fmt::format("--num_processes {}", larger.machine.world_size));
    }
    return flags;
  }

  bool offer_on(const std::string& where, const Situation& larger) {
    const Flags launch = launch_flags_for(larger);
    return offer(where, larger, batch_flags(larger), /*changes_result=*/false, launch) ||
           offer_split_rows(where + ", ", larger, launch);
  }

  Situation with_all_gpus() const {
    Situation all = plan_.situation;
    Machine& machine = all.machine;
    if (machine.idle_gpus == 0) return all;
    machine.world_size += machine.nodes() * machine.idle_gpus;
    machine.ranks_per_node += std::exchange(machine.idle_gpus, 0);
    machine.hardware = these_gpus(request_.launch.gpus);
    return all;
  }

  // It divides only the activations, so it is not tried where those are small.
  bool offer_split_rows(const std::string& where, Situation split, const Flags& launch = {}) {
    if (plan_.chosen.memory.activations < split.machine.hardware.memory_bytes / 8) return false;
    for (const int64_t ranks : divisors(split.machine.world_size / split.job.layout.tensor)) {
      if (ranks <= plan_.chosen.layout.mesh.context) continue;
      split.job.layout.context = ranks;
      const Flags flags = joined({fmt::format("--cp_size {}", ranks)}, batch_flags(split));
      if (offer(fmt::format("{}with each row split over {} ranks", where, ranks), split, flags,
                /*changes_result=*/false, launch)) {
        return true;
      }
    }
    return false;
  }

  bool offer_all_gpus() {
    const Situation all = with_all_gpus();
    return offer_on(fmt::format("on all {} GPUs", all.machine.ranks_per_node), all);
  }

  void offer_more_machines() {
    Situation larger = with_all_gpus();
    int64_t& ranks = larger.machine.world_size;
    for (ranks *= 2; ranks <= most_suggested_ranks; ranks *= 2) {
      if (offer_on(fmt::format("on {} such machines", larger.machine.nodes()), larger)) return;
    }
  }

  // The last resort on this hardware, since it cuts the data.
  void offer_shorter_examples() {
    Situation cut = plan_.situation;
    const std::vector<LighterTraining> lighter = lighter_trainings(cut.job, cut.model);
    for (int64_t length = cut.size_of_data().longest / 2; length >= shortest_suggested_length;
         length /= 2) {
      if (cut.inputs) {
        DataSize& data = cut.inputs->train_size;
        data = {data.examples, std::min(data.tokens, data.examples * length), length};
        cut.inputs->pair_size = {};
      }
      const Flags flags{fmt::format("--max_length {}", length)};
      const std::string how = fmt::format("examples cut to {} tokens", length);
      if (offer("with " + how, cut, flags, /*changes_result=*/true)) return;
      if (!lighter.empty() && offer(fmt::format("with {} and {}", lighter.back().name, how), cut,
                                    joined(lighter.back().flags, flags), /*changes_result=*/true)) {
        return;
      }
    }
  }

  const Plan& plan_;
  const JobRequest& request_;
  std::vector<Advice> ways_;
};

}  // namespace

std::vector<Advice> advise(const Plan& plan, const JobRequest& request) {
  return plan.chosen.fits ? std::vector<Advice>() : Adviser(plan, request).run();
}

void require_fit(const Plan& plan, const JobRequest& request) {
  if (plan.chosen.fits || plan.situation.job.layout.skip_memory_check) return;
  std::string ways;
  for (const Advice& advice : advise(plan, request)) {
    ways += fmt::format("{} {} to make it fit {}; ", ways.empty() ? "add" : "or", advice.flags,
                        advice.how);
  }
  const Hardware& hardware = plan.situation.machine.hardware;
  const MemoryPlan& memory = plan.chosen.memory;
  const bool of_host = memory.total() <= hardware.memory_bytes;
  refuse("each rank needs {}{} with {}, and has {}; {}or --skip_memory_check to start anyway",
         format_bytes(of_host ? memory.host : memory.total()),
         of_host ? " of the host's memory" : "", describe(plan.chosen.layout),
         format_bytes(of_host ? *hardware.host_bytes : hardware.memory_bytes),
         ways.empty() ? "nothing fits here, not even QLoRA, so use a smaller model, " : ways);
}

void require_disk(const Plan& plan) {
  const Situation& situation = plan.situation;
  const std::optional<Disk>& disk = situation.machine.disk;
  const double needed = disk_bytes(situation, 0);
  // What an earlier start left on the disk may make room as it goes.
  if (!disk || needed <= disk->free_bytes || situation.job.layout.skip_memory_check ||
      situation.saved.checkpoint) {
    return;
  }
  refuse(
      "the trained model needs at least {}, and {} has {} free; choose another --output_dir, or "
      "add --skip_memory_check to start anyway",
      format_bytes(needed), disk->folder, format_bytes(disk->free_bytes));
}

}  // namespace xlaunch
