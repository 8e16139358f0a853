#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/visible.h"
#include "env/machine/gpus.h"
#include "launcher/plan/hardware.h"
#include "launcher/plan/job_request.h"
#include "launcher/plan/plan_report.h"
#include "runtime/job/model/chat_templates.h"
#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/quick_start.h"
#include "runtime/job/settings/table/stand_in_settings.h"

namespace xlaunch {
namespace {

// The job's data and model, measured. A plan can go on without, if the model has been named.
std::optional<Inputs> measure_inputs(const JobSpec& job) {
  if (!job.is_quick_start() && !job.data.is_named()) return std::nullopt;
  try {
    return Inputs::parse(run_prepare("measure", job.settings));
  } catch (const PrepareFailed& failure) {
    if (job.is_quick_start() || failure.status != refusal_status) throw;
    notice("planning without the data");
    return std::nullopt;
  }
}

Situation survey_job(JobRequest& request, JobSpec job) {
  // A fault of the model's ends the plan, and so comes before any of the data's.
  const fs::path folder = job.is_quick_start() ? fs::path() : find_model_config(job);
  if (!folder.empty()) read_model_config(folder / "config.json");
  choose_chat_template(job.data.chat_template);
  const std::optional<Inputs> inputs = measure_inputs(job);
  if (job.is_quick_start()) {
    suggest_quick_start(request.settings, *inputs);
    job = make_job_spec(request.settings);
    job.model.name_or_path = inputs->model_name;
  }
  if (inputs && inputs->eval_examples.empty()) refuse_do_eval(job);
  // Added tokens make the prepared model larger than the one that was named.
  Situation situation = request.situation(job, inputs ? inputs->model_folder : folder, inputs);
  situation.are_inputs_refused = !inputs && job.data.is_named();
  return situation;
}

// `train` finds these only when it is about to start its workers.
void warn_of_failed_gpus(const LaunchOptions& launch) {
  for (int rank = 0; rank < launch.local_workers; ++rank) {
    const Gpu& gpu = *find_gpu(installed_gpus(), launch.gpus.at(rank));
    if (gpu.fault.empty()) continue;
    notice("{} {}, so the job would not start; choose others with --gpu_ids", gpu.label(),
           gpu.fault);
  }
}

int run_plan(const Invocation& call) try {
  const bool as_json = is_switched_on(call.options, "json");
  JobRequest request = JobRequest::read(call.flags, call.arguments);
  std::optional<Hardware> assumed;
  if (request.assumed_device) assumed = assumed_gpu(*request.assumed_device);
  if (assumed && request.assumed_host_memory) {
    assumed->host_bytes =
        parse_host_memory(*request.assumed_host_memory) / request.launch.local_workers;
  }
  const JobSpec job = make_job_spec(request.settings, DataNeed::optional);
  if (!assumed) request.choose_device(job, ", or --assume_device to plan for GPUs");
  if (request.on_gpus) warn_of_failed_gpus(request.launch);
  if (assumed && (request.launch.cpu || job.use_cpu)) {
    notice("--assume_device overrides the request for the CPU");
  }

  Situation situation = survey_job(request, job);
  if (assumed) {
    situation.machine.hardware = *assumed;
    situation.machine.snapshots = {};
  }
  const Plan plan = resolve(std::move(situation));
  if (plan.objection) print_notice(*plan.objection);
  for (const std::string& sentence : idle_settings(plan.situation.job)) print_notice(sentence);
  for (const std::string& warning : plan.warnings()) print_notice(warning);
  // `train` refuses this itself, with the cause.
  if (names_checkpoint(job) && !plan.situation.saved.checkpoint) {
    notice("{} holds no checkpoint of xlaunch's that can be read here",
           job.settings.describe("resume_from_checkpoint"));
  }
  print_result(as_json ? plan_as_json(plan, request) : plan_as_text(plan, request));
  return 0;
} catch (const PrepareFailed& failure) {
  return failure.status;
}

}  // namespace

Command plan_command() {
  return {.name = "plan",
          .usage = "[LAUNCH] plan [recipe.yaml] [TRAIN]",
          .summary = "what train would do and need",
          .description = R"(
Shows what `xlaunch train` would do and need, and starts nothing. The model's config.json is enough;
with --data_path the data is tokenized too, which makes the plan exact.)",
          .example =
              "xlaunch --num_processes 16 --num_machines 2 plan --assume_device h100 "
              "--model_name_or_path FOLDER",
          .options = {option("json", "", "Print one object")},
          .operand = "FILE",
          .takes = Command::Takes::job,
          .run = run_plan};
}

}  // namespace xlaunch
