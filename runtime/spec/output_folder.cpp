#include "runtime/spec/output_folder.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <ranges>

#include "env/error.h"
#include "env/file.h"
#include "runtime/spec/adapter_files.h"
#include "runtime/spec/model_files.h"
#include "runtime/spec/setting.h"

namespace xlaunch {

namespace {

constexpr int record_version = 1;
constexpr std::string_view checkpoint_prefix = "checkpoint-";

bool is_same_folder(const fs::path& first, const fs::path& second) {
  std::error_code absent;
  return fs::equivalent(first, second, absent);
}

void check_writable(const JobSpec& job) {
  std::error_code ignored;
  fs::path nearest = fs::absolute(job.output.folder);
  while (!fs::exists(nearest, ignored)) nearest = nearest.parent_path();
  const bool is_folder = fs::is_directory(nearest);
  if (!is_folder || ::access(nearest.c_str(), W_OK | X_OK) != 0) {
    refuse("{}: {} is not {}; choose another folder", job.settings.describe("output_dir"),
           nearest.string(), is_folder ? "writable" : "a folder");
  }
}

// Checkpoints get replaced and pruned, so nothing that the job reads may lie in one.
void check_inputs_are_safe(const JobSpec& job) {
  if (is_same_folder(job.output.folder, job.model.name_or_path)) {
    refuse("{} is the model's own folder; choose another, so that the model is kept",
           job.settings.describe("output_dir"));
  }
  if (is_same_folder(job.output.folder, job.adapter.path)) {
    refuse("{} is the adapter's own folder; choose another, so that the adapter is kept",
           job.settings.describe("output_dir"));
  }
  for (const std::string& input :
       {job.model.name_or_path, job.adapter.path, job.data.path, job.data.eval_path}) {
    std::error_code absent;
    for (fs::path path = fs::canonical(input, absent); path.has_relative_path();
         path = path.parent_path()) {
      if (path.filename().string().starts_with(checkpoint_prefix) &&
          is_same_folder(path.parent_path(), job.output.folder)) {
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
std::optional<fs::path> find_result(const fs::path& output) {
  if (const auto files = model_files_in(output); !files.empty()) return files.front();
  if (const auto steps = checkpoint_steps(output); !steps.empty()) {
    return checkpoint_path(output, steps.front());
  }
  for (const char* name : {summary_file, metrics_file}) {
    if (fs::exists(output / name) && !fs::is_empty(output / name)) return output / name;
  }
  return std::nullopt;
}

}  // namespace

fs::path checkpoint_path(const fs::path& output, int64_t step) {
  return output / fmt::format("{}{}", checkpoint_prefix, step);
}

std::vector<int64_t> checkpoint_steps(const fs::path& output) {
  std::vector<int64_t> steps;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(output, absent)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(checkpoint_prefix)) continue;
    const auto step = parse_integer(name.substr(checkpoint_prefix.size()));
    if (step && checkpoint_path(output, *step).filename() == name) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

std::vector<fs::path> model_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    const bool is_weights = name == single_weights_file || name == weights_index_file ||
                            (name.starts_with("model-") && name.ends_with(".safetensors"));
    const bool is_adapter = name == adapter_weights_file || name == adapter_config_file;
    if (is_weights || is_adapter || std::ranges::count(companion_files(), name) > 0) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

std::optional<RunRecord> RunRecord::read(const JobSpec& job, const std::string& launch_id) {
  const fs::path path = fs::path(job.output.folder) / record_file;
  if (!fs::exists(path)) return std::nullopt;
  const Json json = read_json_object(path);
  if (!json.contains("format_version") || json["format_version"] != record_version) {
    refuse(
        "{}: is not a run record of format version {}; upgrade xlaunch, or choose another "
        "--output_dir",
        path.string(), record_version);
  }
  try {
    RunRecord record{json.at("launch_id"), json.at("settings"), json.at("global_batch_size"),
                     json.at("world_size"), json.at("strategy")};
    if (json.contains("micro_batch_tokens")) {
      record.micro_batch_tokens = json["micro_batch_tokens"].get<int64_t>();
    }
    // Rank 0 may have moved to another node's launcher. A run that has ended is not ours then.
    const bool is_ours =
        record.launch_id == launch_id || !fs::exists(path.parent_path() / summary_file);
    return is_ours && changed_settings(record.settings, settings_of(job)).empty()
               ? std::optional(record)
               : std::nullopt;
  } catch (const Json::exception&) {
    refuse("{}: is damaged; delete it", path.string());
  }
}

std::map<std::string, std::string> RunRecord::settings_of(const JobSpec& job) {
  std::map<std::string, std::string> settings;
  for (const auto& [name, value] : job.settings.given()) settings[name] = value.text;
  for (const char* name : {"output_dir", "overwrite_output_dir", "resume_from_checkpoint"}) {
    settings.erase(name);
  }
  return settings;
}

void RunRecord::write(const fs::path& output) const {
  Json json{{"format_version", record_version},
            {"launch_id", launch_id},
            {"global_batch_size", global_batch},
            {"world_size", world_size},
            {"strategy", strategy},
            {"settings", settings}};
  if (micro_batch_tokens) json["micro_batch_tokens"] = *micro_batch_tokens;
  write_file_atomically(output / record_file, json.dump(2) + "\n");
}

std::vector<std::string> changed_settings(const std::map<std::string, std::string>& stored,
                                          const std::map<std::string, std::string>& now) {
  std::map<std::string, std::string> all = stored;
  all.insert(now.begin(), now.end());
  std::vector<std::string> changes;
  for (const std::string& name : all | std::views::keys) {
    const bool only_watches =
        name == "report_to" || name == "logging_dir" || name.starts_with("profile");
    // A release in which it had no effect did not store it.
    if (only_watches || (name == "tf32" && !stored.contains(name))) continue;
    const auto value = [&](const auto& settings) {
      return settings.contains(name) ? settings.at(name) : "default";
    };
    if (stored.contains(name) != now.contains(name) || value(stored) != value(now)) {
      changes.push_back(fmt::format("{} {} -> {}", name, value(stored), value(now)));
    }
  }
  return changes;
}

bool resumes_in_place(const JobSpec& job) {
  const std::string& resume = job.output.resume;
  return resume == "auto" ||
         (!resume.empty() && is_same_folder(fs::path(resume) / "..", job.output.folder));
}

void check_output_folder(const JobSpec& job) {
  const OutputSpec& output = job.output;
  check_writable(job);
  check_inputs_are_safe(job);
  if (!output.resume.empty() && output.resume != "auto") check_resume_path(job);

  const std::vector<int64_t> steps = checkpoint_steps(output.folder);
  if (resumes_in_place(job)) {
    for (const int64_t step : steps) check_resumable(checkpoint_path(output.folder, step));
    if (steps.empty()) check_fresh_start(job);
  } else if (const auto result = find_result(output.folder); result && !output.overwrite) {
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

}  // namespace xlaunch
