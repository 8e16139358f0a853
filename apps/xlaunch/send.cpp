// The commands that send what a run has left to a service: `push` and `track`.

#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/visible.h"
#include "launcher/plan/job_request.h"
#include "launcher/plan/stored_settings.h"
#include "runtime/folder/record.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {
namespace {

std::vector<SettingRow> options_of_push() {
  return {
      option("hub_model_id", "ID", "The repository; by default the run's, or the folder's name"),
      option("hub_revision", "NAME", "Its branch, if not main"),
      option("hub_private_repo", "true|false", "With false, the result may be public")};
}

std::vector<SettingRow> options_of_track() {
  return {option("report_to", "mlflow|wandb", "The trackers, between commas; by default the run's"),
          option("run_name", "NAME", "The run's name there"),
          option("project", "NAME", "MLflow's experiment and W&B's project"),
          option("mlflow_tracking_uri", "URL", "The MLflow server, instead of MLFLOW_TRACKING_URI"),
          option("wandb_entity", "NAME", "W&B's team"),
          option("wandb_mode", "online|offline", "W&B's mode")};
}

// Each option that is not given is the run's own setting of that name.
JobSettings settings_to_send(const Invocation& call, std::string_view command,
                             const std::vector<SettingRow>& options) {
  if (call.arguments.size() != 1) refuse("{0} takes one folder; see `xlaunch {0} --help`", command);
  const std::string& folder = call.arguments.front();
  if (!fs::is_directory(folder)) refuse("{}: there is no such folder; check the path", folder);
  JobSettings stored = stored_settings_of(folder);
  // What the run says of its own repository holds for no other.
  const Setting* other = find_setting(call.options, "hub_model_id");
  const Setting* own = stored.find("hub_model_id");
  if (other != nullptr && (own == nullptr || own->value != other->value)) {
    stored.take("hub_private_repo");
    stored.take("hub_revision");
  }
  JobSettings settings;
  settings.set("output_dir", {folder, "the folder"});
  for (const SettingRow& row : options) {
    const Setting* given = find_setting(call.options, row.name());
    if (given == nullptr) given = stored.find(row.name());
    if (given != nullptr) settings.set(row.name(), *given);
  }
  return settings;
}

int run_push(const Invocation& call) try {
  print_path(run_prepare("push", settings_to_send(call, "push", options_of_push())));
  return 0;
} catch (const PrepareFailed& failure) {
  return failure.status;
}

int run_track(const Invocation& call) try {
  const JobSettings settings = settings_to_send(call, "track", options_of_track());
  const JobSpec job = make_job_spec(settings);
  if (!RunRecord::read(job.output.folder)) {
    refuse("{}: holds no run of `xlaunch train`; name its --output_dir", job.output.folder);
  }
  if (!job.watch.mlflow && !job.watch.wandb) {
    refuse("{}: its run has no tracker; add --report_to mlflow or wandb", job.output.folder);
  }
  run_prepare("track", settings);
  return 0;
} catch (const PrepareFailed& failure) {
  return failure.status;
}

}  // namespace

Command push_command() {
  return {.name = "push",
          .usage = "push [OPTIONS] FOLDER",
          .summary = "upload a result to the Hub",
          .description = R"(
Uploads the model or adapter in FOLDER with its card, as --push_to_hub does after training, and prints
the address of its page. Large files that have arrived before are not sent again.)",
          .example = "xlaunch push runs/chat --hub_model_id my-chat-model",
          .options = options_of_push(),
          .operand = "FOLDER",
          .needs_runtime = true,
          .yields_to_program = true,
          .run = run_push};
}

Command track_command() {
  return {.name = "track",
          .usage = "track [OPTIONS] RUN",
          .summary = "send a run's metrics to MLflow or W&B",
          .description = R"(
Sends the trackers what they lack of the run's metrics, in the same run there as before. It serves
after a tracker was out of reach, and for a run that had none.)",
          .example = "xlaunch track runs/chat --report_to mlflow",
          .options = options_of_track(),
          .operand = "FOLDER",
          .needs_runtime = true,
          .yields_to_program = true,
          .run = run_track};
}

}  // namespace xlaunch
