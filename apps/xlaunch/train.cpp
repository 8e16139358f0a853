#include <algorithm>

#include "apps/xlaunch/commands.h"
#include "env/error.h"
#include "launcher/launch.h"
#include "launcher/process/spawn.h"
#include "runtime/spec/batches.h"
#include "runtime/spec/inputs.h"
#include "runtime/spec/layout.h"
#include "runtime/spec/memory_plan.h"
#include "runtime/spec/output_folder.h"
#include "runtime/spec/quick_start.h"

namespace xlaunch {

namespace {

constexpr std::string_view usage = R"(Usage: xlaunch [LAUNCH] train [recipe.yaml] [TRAIN]

Fine-tunes a language model. With no model and no data, runs the quick start.
A recipe holds the settings below as `name: value` lines; a flag wins over it.
`xlaunch --help` lists the LAUNCH flags.

Example:
  xlaunch --num_processes 2 train --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct \
    --data_path chats.jsonl --output_dir runs/chat
)";

// Carries over the launch settings that shape training, and refuses those that it cannot honour.
void adopt_launch_options(const LaunchOptions& options, JobSettings& settings) {
  if (!options.training.empty()) {
    options.training.begin()->second.reject(
        "is not read by train; leave it out, and choose the layout with --strategy, "
        "--dp_shard_size and --tp_size");
  }
  const auto& precision = options.mixed_precision;
  if (!precision) return;
  const auto given = std::ranges::find_if(settings.given(), [](const auto& entry) {
    return entry.first == "mixed_precision" || entry.first == "bf16" || entry.first == "fp16";
  });
  if (precision->origin != Setting::Origin::file || given == settings.given().end()) {
    settings.set("mixed_precision", {precision->value, precision->source});
  } else {
    notice("{} overrides {}", settings.describe(given->first), precision->quoted());
  }
}

void check_devices(const LaunchOptions& options, const JobSpec& job) {
  if (options.cpu || job.use_cpu) return;
  if (options.needs_gpus)
    options.needs_gpus->reject("asks for GPUs, and this xlaunch trains on the CPU only; add --cpu");
  if (!options.gpus.empty())
    notice("this xlaunch trains on the CPU only: the {} visible GPUs stay idle",
           options.gpus.size());
}

// What the workers would refuse, as far as it can be known here. With several nodes only they know
// the world size, and whether the output folder's content is this job's own.
void check_alone(const LaunchOptions& options, const JobSpec& job) {
  if (options.rendezvous.max_nodes > 1) return;
  const Layout layout = make_layout(job.layout, job.layout.strategy.value_or(Strategy::zero3),
                                    DType::fp32, options.local_workers);
  if (job.output.resume.empty()) global_batch_size(job, layout.mesh.data_ranks());
  if (!job.is_quick_start() || job.settings.find("output_dir") != nullptr) check_output_folder(job);
}

void check_against_inputs(const JobSpec& job, const Inputs& inputs) {
  check_tensor_size(read_model_config(inputs.model_folder / "config.json"), job.layout.tensor);
  if (job.output.evaluation.unit != Interval::Unit::never && inputs.eval_examples.empty()) {
    refuse("{} needs held-out data; add --eval_data_path",
           job.settings.describe(job.settings.find("eval_strategy") != nullptr ? "eval_strategy"
                                                                               : "eval_steps"));
  }
}

void complete_quick_start(JobSettings& settings, const Inputs& inputs,
                          const LaunchOptions& options) {
  suggest_quick_start(settings, inputs);
  if (settings.find("output_dir") != nullptr) return;
  if (options.rendezvous.max_nodes > 1 || settings.find("resume_from_checkpoint") != nullptr) {
    refuse("the quick start needs --output_dir to resume or to run on several nodes; add it");
  }
  settings.set("output_dir", {options.dry_run ? "runs/quickstart-N" : make_quick_start_folder(),
                              "the quick start"});
}

}  // namespace

int run_train(const Settings& flags, const Arguments& arguments) {
  if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    fmt::print("{}{}", usage, settings_help());
    return 0;
  }
  Settings launch_flags = flags;
  JobSettings settings = JobSettings::from_arguments(take_launch_flags(arguments, launch_flags));
  const LaunchOptions options = resolve_launch_options(launch_flags);
  adopt_launch_options(options, settings);
  const JobSpec job = make_job_spec(settings);
  check_devices(options, job);
  check_alone(options, job);
  const std::string worker = sibling_executable("xlaunch-worker");

  if (job.is_quick_start()) notice("no model and no data were named, so this is the quick start");
  const Captured prepared = run_and_capture({sibling_executable("xlaunch-prepare"), "train"},
                                            {{settings_variable, settings.serialize()}});
  if (prepared.exit.signal != 0)
    notice("preparing the model and the data ended with {}", signal_name(prepared.exit.signal));
  if (prepared.exit.status() != 0) return prepared.exit.status();
  const Inputs inputs = Inputs::parse(prepared.output);
  check_against_inputs(job, inputs);
  if (job.is_quick_start()) complete_quick_start(settings, inputs, options);

  Program program{.argv = {worker, "train"},
                  .environment = {{settings_variable, settings.serialize()},
                                  {inputs_variable, inputs.serialize()}},
                  .native = true};
  for (const auto& [name, value] : settings.given()) program.fingerprint[name] = value.text;
  return launch(options, program);
}

}  // namespace xlaunch
