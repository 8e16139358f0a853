#include <csignal>

#include "apps/xlaunch/frozen_job.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/process/spawn.h"
#include "launcher/cluster/ray_folder.h"
#include "launcher/cluster/slurm.h"
#include "launcher/host/launch.h"
#include "launcher/os/guardian.h"
#include "launcher/plan/advice.h"
#include "launcher/plan/job_request.h"
#include "launcher/plan/stored_job.h"
#include "launcher/watch/job_notes.h"
#include "launcher/watch/tracking.h"
#include "runtime/folder/checks.h"
#include "runtime/folder/record.h"
#include "runtime/job/plan/batches.h"
#include "runtime/job/plan/spread_experts.h"
#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/quick_start.h"
#include "runtime/job/settings/table/stand_in_settings.h"

namespace xlaunch {
namespace {

// What the workers would refuse, as far as it can be known here. With several nodes only they know
// the world size; and then, or after a scheduler's restart, whether the output folder's content is
// this job's own.
void check_alone(const LaunchOptions& options, const JobSpec& job) {
  if (options.rendezvous.max_nodes > 1 || options.earlier_starts > 0) return;
  const MeshShape mesh = check_mesh(job, options.local_workers);
  if (job.output.resume.empty()) global_batch_size(job, mesh.teams());
  if (!job.is_quick_start() || job.settings.find("output_dir") != nullptr) check_output_folder(job);
}

// Nodes may differ in size, so with several a plan that cannot be made proves nothing.
std::optional<Plan> try_plan(const Situation& situation) {
  check_split_sizes(situation.model, situation.job.layout);
  try {
    return resolve(situation);
  } catch (const Refusal&) {
    if (situation.machine.nodes() == 1) throw;
    return std::nullopt;
  }
}

// Before any download or tokenizing: refuses a model that even the shortest examples cannot save.
void check_model_fits(const JobRequest& request, const JobSpec& job) {
  const fs::path folder = find_model_config(job);
  // The prepare step knows best what to say of a folder that is no model.
  if (std::error_code ignored; !fs::exists(folder / "config.json", ignored)) return;
  const Situation longest = request.situation(job, folder, std::nullopt);
  Situation shortest = longest;
  shortest.job.data.max_length = 1;
  if (const auto plan = try_plan(shortest); plan && !plan->chosen.fits) {
    require_fit(resolve(longest), request);
  }
}

void check_against_inputs(const JobRequest& request, const Inputs& inputs) {
  const JobSpec job = make_job_spec(request.settings);
  if (job.output.evaluation.unit != Interval::Every::never && inputs.eval_examples.empty()) {
    refuse("{} needs held-out data; add --eval_data_path",
           job.settings.describe(job.settings.find("eval_strategy") != nullptr ? "eval_strategy"
                                                                               : "eval_steps"));
  }
  if (inputs.eval_examples.empty()) refuse_do_eval(job);
  if (job.objective.eval_generations > 0) {
    const std::string asked = job.settings.describe("eval_generations");
    if (inputs.eval_examples.empty()) refuse("{} needs held-out data; add --eval_data_path", asked);
    if (!fs::exists(inputs.model_folder / "tokenizer.json")) {
      refuse("{} prints text, and {} has no tokenizer.json; add one, or leave it out", asked,
             inputs.model_name);
    }
  }
  const auto plan = try_plan(request.situation(job, inputs.model_folder, inputs));
  if (!plan) return;
  require_fit(*plan, request);
  require_disk(*plan);
  for (const std::string& text : plan->warnings(request.launch.logs.quiet)) print_notice(text);
}

void choose_quick_start_folder(JobSettings& settings, const LaunchOptions& options) {
  if (settings.find("output_dir") != nullptr) return;
  if (options.rendezvous.max_nodes > 1 || settings.find("resume_from_checkpoint") != nullptr) {
    refuse("the quick start needs --output_dir to resume or to run on several nodes; add it");
  }
  settings.set("output_dir", {options.dry_run ? "runs/quickstart-N" : make_quick_start_folder(),
                              "the quick start"});
}

// The model is scored as it is, so the output folder is left alone.
int only_evaluate(JobRequest& request, const JobSpec& job) {
  if (job.objective.kind != ObjectiveKind::sft) {
    refuse("{} scores next tokens, which {} does not; leave one out",
           job.settings.describe("do_train"), job.settings.describe("objective"));
  }
  if (!job.output.resume.empty()) {
    refuse("{} does not resume; score a run or a checkpoint with `xlaunch eval`",
           job.settings.describe("do_train"));
  }
  notice("{}: the model is only scored, and nothing is written, tracked or uploaded",
         job.settings.describe("do_train"));
  request.launch.max_restarts.reset();
  return evaluate_request(request, /*prints_json=*/false);
}

// Of several nodes, the one that had rank 0 does it.
int push_after_training(const JobSpec& job, const LaunchOptions& options) {
  const auto record = RunRecord::read(job.output.folder);
  const bool has_result = record && record->launch_id == options.launch_id;
  if (!has_result && options.rendezvous.max_nodes > 1) return 0;
  try {
    notice("uploaded the result to {}", run_prepare("push", job.settings));
    return 0;
  } catch (const PrepareFailed&) {
    notice("the result is safe in {0}; `xlaunch push {0}` goes on with the upload",
           job.output.folder);
    return 1;
  }
}

int run_train(const Invocation& call) try {
  const Submission submission(call.flags, call.arguments);
  std::optional<JobRequest> submitted = submission.read();
  if (!submitted) return 0;
  JobRequest& request = *submitted;
  const LaunchOptions& options = request.launch;
  JobSettings& settings = request.settings;
  const JobSpec job = make_job_spec(settings);
  if (!job.trains) return only_evaluate(request, job);
  request.choose_device(job);
  compare_with_allocation(options);
  const bool goes_to_runs = job.is_quick_start() && settings.find("output_dir") == nullptr;
  require_lasting(goes_to_runs ? "runs" : job.output.folder, "--output_dir");
  require_lasting(job.watch.logging_dir, "--logging_dir");
  check_alone(options, job);
  for (const std::string& sentence : idle_settings(job)) print_notice(sentence);
  // Until there are workers, a request to save has nothing to save.
  for (const int signal : {SIGUSR1, SIGUSR2}) {
    if (!options.stop_signals.contains(signal)) std::signal(signal, SIG_IGN);
  }
  const std::string worker = sibling_executable("xlaunch-worker");

  if (job.is_quick_start()) {
    notice("no model and no data were named, so this is the quick start");
  } else {
    check_model_fits(request, job);
  }
  if (job.push.is_wanted && goes_to_runs && job.push.repository.empty()) {
    refuse("the quick start needs a name to upload its result under; add --hub_model_id");
  }
  const Inputs inputs = Inputs::parse(run_prepare("train", settings));
  if (job.is_quick_start()) suggest_quick_start(settings, inputs);
  check_against_inputs(request, inputs);
  if (job.push.is_wanted && !options.dry_run) run_prepare("check-push", settings);
  if (job.is_quick_start()) choose_quick_start_folder(settings, options);

  const JobSpec settled = make_job_spec(settings);
  const std::string& output = settled.output.folder;
  submission.note_folder(options, output);

  Program program{
      .argv = {worker, "train"},
      .environment = {{settings_variable, settings.serialize()},
                      {inputs_variable, inputs.serialize()},
                      {launch_id_variable, options.launch_id},
                      {command_variable, submission.digest()},
                      {earlier_starts_variable, std::to_string(options.earlier_starts)}},
      .native = true,
      .on_gpus = request.on_gpus,
      .takes_snapshots = true};
  for (const auto& [name, given] : settings.given()) program.fingerprint[name] = given.value;
  if (options.dry_run) return launch(options, program);
  Tracking tracking(settled, options.launch_id);
  const int status = launch(options, program, JobNotes(output, options.earlier_starts));
  if (job.push.is_wanted || job.watch.mlflow || job.watch.wandb) release_stop_signals();
  tracking.finish();
  return status == 0 && job.push.is_wanted ? push_after_training(settled, options) : status;
} catch (const PrepareFailed& failure) {
  return failure.status;
}

}  // namespace

Command train_command() {
  return {.name = "train",
          .usage = "[LAUNCH] train [recipe.yaml] [TRAIN]",
          .summary = "fine-tune; alone, the quick start",
          .description = R"(
Fine-tunes a language model. With no model and no data, runs the quick start.
A recipe holds the settings below as `name: value` lines; a flag wins over it.
`xlaunch --help` lists the LAUNCH flags.)",
          .example = R"(
xlaunch --num_processes 2 train --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct \
  --data_path chats.jsonl --output_dir runs/chat)",
          .operand = "FILE",
          .takes = Command::Takes::job,
          .needs_runtime = true,
          .run = run_train};
}

}  // namespace xlaunch
