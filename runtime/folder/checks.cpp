#include "runtime/folder/checks.h"

#include <unistd.h>

#include <algorithm>

#include "env/base/error.h"
#include "env/base/file.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/owner.h"
#include "runtime/folder/result.h"
#include "runtime/folder/saved.h"
#include "runtime/formats/output_folder.h"
#include "runtime/formats/weight_files.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/settings/data_sources.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

namespace {

void check_writable(const JobSpec& job) {
  fs::path nearest = fs::absolute(job.output.folder);
  while (!is_there(nearest)) nearest = nearest.parent_path();
  const bool is_folder = fs::is_directory(nearest);
  if (!is_folder || ::access(nearest.c_str(), W_OK | X_OK) != 0) {
    refuse("{}: {} is not {}; choose another folder", job.settings.describe("output_dir"),
           nearest.string(), is_folder ? "writable" : "a folder");
  }
}

bool is_named_as_checkpoint(const fs::path& path) {
  return path.filename().string().starts_with(checkpoint_prefix);
}

// Checkpoints get replaced and pruned, so nothing that the job reads may lie in one.
void check_inputs_are_safe(const JobSpec& job) {
  const auto keep = [&](const std::string& input, const char* what) {
    if (!is_same_file(job.output.folder, input)) return;
    refuse("{0} is the {1}'s own folder; choose another, so that the {1} is kept",
           job.settings.describe("output_dir"), what);
  };
  keep(job.model.name_or_path, "model");
  keep(job.adapter.path, "adapter");
  keep(job.objective.teacher, "teacher");
  for (const std::string& entry : job.objective.group.reward_funcs) keep(entry, "reward model");
  std::vector<std::string> inputs{job.model.name_or_path, job.adapter.path, job.data.path,
                                  job.data.eval_path};
  for (const std::string* list : {&job.data.sources, &job.data.eval_sources}) {
    for (const DataSource& source : parse_sources(*list)) inputs.push_back(source.path);
  }
  for (const std::string& input : inputs) {
    std::error_code absent;
    for (fs::path path = fs::canonical(input, absent); path.has_relative_path();
         path = path.parent_path()) {
      if (is_named_as_checkpoint(path) && is_same_file(path.parent_path(), job.output.folder)) {
        refuse(
            "{} lies in a checkpoint of {}, which the job could remove; choose another "
            "--output_dir",
            input, job.output.folder);
      }
    }
  }
}

void check_resumable(const fs::path& checkpoint) {
  if (fs::exists(checkpoint / adapter_weights_file)) {
    refuse(
        "{}: is a PEFT adapter, not a checkpoint of xlaunch; to train it further, give it as "
        "--adapter_name_or_path with a new --output_dir",
        checkpoint.string());
  }
  for (const char* name :
       {"trainer_state.json", "pytorch_model.bin", single_weights_file, weights_index_file}) {
    if (!fs::exists(checkpoint / name)) continue;
    refuse(
        "{}: holds {}, so it is not a checkpoint of xlaunch; to train on from its weights, give it "
        "as --model_name_or_path with a new --output_dir",
        checkpoint.string(), name);
  }
}

void check_resume_path(const JobSpec& job) {
  const std::string given = job.settings.describe("resume_from_checkpoint");
  const fs::path folder = job.output.resume;
  if (!fs::is_directory(folder)) {
    refuse("{}: there is no such folder; name a checkpoint, or use auto", given);
  }
  if (const auto steps = checkpoint_steps(folder); !steps.empty()) {
    refuse("{}: is a run's folder; name one of its checkpoints, such as {}", given,
           checkpoint_path(folder, steps.front()).string());
  }
  check_resumable(folder);
}

// One of the things that a run would replace, if the folder has any.
std::optional<fs::path> find_earlier_work(const fs::path& output) {
  if (const auto files = model_files_in(output); !files.empty()) return files.front();
  if (const auto steps = checkpoint_steps(output); !steps.empty()) {
    return checkpoint_path(output, steps.front());
  }
  for (const char* name : {summary_file, metrics_file, completions_file}) {
    // A link to a device has no size, and holds no work.
    if (std::error_code error; !fs::is_empty(output / name, error) && !error) return output / name;
  }
  if (fs::exists(output / record_file) && !RunRecord::read(output)) return output / record_file;
  return std::nullopt;
}

// A run that went on after it had written its model leaves that model where it was.
void check_input_is_current(const JobSpec& job, const char* setting, const fs::path& input) {
  if (input.empty() || !is_run_folder(input)) return;
  settle_if_idle(input);
  if (!holds_model(input) || !RunRecord::read(logs_of_saved_run(input))) return;
  const Result result = guess_result(input);
  if (result.is_final_model) return;
  refuse(
      "{}: its model is older than its run's result, step {}; give the folder that `xlaunch export "
      "{} FOLDER` writes",
      job.settings.describe(setting), *result.step, input.string());
}

// Only the workers can tell for certain, because they know the examples and the world size.
bool may_have_finished(const JobSpec& job) {
  const fs::path logs = logs_of_saved_run(job.output.folder);
  const auto record = RunRecord::read(logs);
  if (!record || !Ending::read(logs)) return false;
  return std::ranges::none_of(changed_settings(record->settings, RunRecord::settings_of(job)),
                              [](const std::string& change) {
                                return change.starts_with("max_steps ") ||
                                       change.starts_with("num_train_epochs ");
                              });
}

}  // namespace

bool resumes_in_place(const JobSpec& job) {
  return job.output.resume == "auto" ||
         (names_checkpoint(job) && lies_in(job.output.resume, job.output.folder));
}

void check_output_folder(const JobSpec& job) {
  const OutputSpec& output = job.output;
  check_writable(job);
  check_inputs_are_safe(job);
  settle_if_idle(output.folder);
  if (output.resume.empty()) {
    check_input_is_current(job, "model_name_or_path", job.model.name_or_path);
    check_input_is_current(job, "adapter_name_or_path", job.adapter.path);
    check_input_is_current(job, "teacher_model_name_or_path", job.objective.teacher);
  }
  if (names_checkpoint(job)) check_resume_path(job);

  const std::vector<int64_t> steps = checkpoint_steps(output.folder);
  if (resumes_in_place(job)) {
    for (const int64_t step : steps) check_resumable(checkpoint_path(output.folder, step));
    if (steps.empty() && !may_have_finished(job)) check_fresh_start(job);
  } else if (const auto result = find_earlier_work(output.folder); result && !output.overwrite) {
    refuse(
        "{} exists from an earlier run; choose another --output_dir, or add "
        "{}--overwrite_output_dir to replace it",
        result->string(),
        !steps.empty() && output.resume.empty() ? "--resume_from_checkpoint auto to continue it or "
                                                : "");
  }
}

void check_fresh_start(const JobSpec& job) {
  if (job.output.overwrite || model_files_in(job.output.folder).empty()) return;
  refuse(
      "{} holds a model but no whole checkpoint to resume; choose another --output_dir, or add "
      "--overwrite_output_dir to replace it",
      job.output.folder);
}

void check_export_folder(const fs::path& folder, bool overwrite) {
  if (fs::exists(folder) && !fs::is_directory(folder)) {
    refuse("{}: is a file; name a folder for the model", folder.string());
  }
  if (fs::exists(folder / manifest_file)) {
    refuse("{}: is a checkpoint; name another folder for the model", folder.string());
  }
  // The run's record and summary would no longer be true of the model beside them.
  if (is_run_folder(folder)) {
    refuse(
        "{}: is a run's folder, whose model only its training replaces; name another, such as {}",
        folder.string(), (folder / "exported").string());
  }
  for (fs::path path = fs::weakly_canonical(fs::absolute(folder)); path.has_relative_path();
       path = path.parent_path()) {
    const bool has_step = is_named_as_checkpoint(path) &&
                          parse_integer(path.filename().string().substr(checkpoint_prefix.size()));
    if (has_step && is_run_folder(path.parent_path())) {
      refuse(
          "{}: would pass for part of a checkpoint, which its run could remove; name another "
          "folder",
          folder.string());
    }
  }
  settle_if_idle(folder);
  if (const auto files = model_files_in(folder); !files.empty() && !overwrite) {
    refuse("{} exists; name another folder, or add --overwrite_output_dir to replace it",
           files.front().string());
  }
}

}  // namespace xlaunch
