#include "runtime/folder/record.h"

#include <nlohmann/json.hpp>
#include <ranges>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/formats/output_folder.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

namespace {

constexpr int record_version = 1;

RunRecord parse_record(const fs::path& path) {
  const Json json = read_json_object(path);
  if (!json.contains("format_version") || json["format_version"] != record_version) {
    refuse(
        "{}: is not a run record of format version {}; upgrade xlaunch, or choose another "
        "--output_dir",
        path.string(), record_version);
  }
  try {
    RunRecord record{.launch_id = json.at("launch_id"),
                     .settings = json.at("settings").get<SettingTexts>(),
                     .global_batch = json.at("global_batch_size"),
                     .world_size = json.at("world_size"),
                     .strategy = json.at("strategy"),
                     .command = json.value("command_digest", ""),
                     .earlier_starts = json.value("earlier_starts", int64_t{0}),
                     .working_folder = json.value("working_folder", ""),
                     .resume = json.value("resume_from_checkpoint", ""),
                     .overwrite = json.value("overwrite_output_dir", false),
                     .fingerprint = json.value("fingerprint", "")};
    if (json.contains("micro_batch_tokens")) {
      record.micro_batch_tokens = json["micro_batch_tokens"].get<int64_t>();
    }
    if (const auto model = json.find("final_model"); model != json.end()) {
      record.final_model = FinalModel{model->at("step"), model->at("run_step")};
    }
    return record;
  } catch (const Json::exception&) {
    refuse("{}: is damaged; delete it", path.string());
  }
}

}  // namespace

std::optional<RunRecord> RunRecord::read(const fs::path& folder) try {
  if (!fs::is_regular_file(folder / record_file)) return std::nullopt;
  return parse_record(folder / record_file);
} catch (const std::runtime_error&) {
  return std::nullopt;
}

std::optional<RunRecord> RunRecord::of_earlier_attempt(const JobSpec& job,
                                                       const std::string& launch_id) {
  const fs::path folder = job.output.folder;
  if (!fs::exists(folder / record_file)) return std::nullopt;
  RunRecord record = parse_record(folder / record_file);
  // Rank 0 may have moved to another node's launcher. A run that has ended is not ours then.
  const bool is_ours = record.launch_id == launch_id || !fs::exists(folder / summary_file);
  if (!is_ours || !changed_settings(record.settings, settings_of(job)).empty()) return std::nullopt;
  return record;
}

RunRecord RunRecord::describe(const JobSpec& job) {
  std::error_code removed;
  return {.settings = settings_of(job),
          .command = get_variable(command_variable).value_or(""),
          .earlier_starts =
              parse_integer(get_variable(earlier_starts_variable).value_or("")).value_or(0),
          .working_folder = fs::current_path(removed),
          .resume = job.output.resume,
          .overwrite = job.output.overwrite};
}

SettingTexts RunRecord::settings_of(const JobSpec& job) {
  SettingTexts settings;
  for (const auto& [name, given] : job.settings.given()) settings[name] = given.value;
  for (const char* name : {"output_dir", "overwrite_output_dir", "resume_from_checkpoint"}) {
    settings.erase(name);
  }
  return settings;
}

std::string RunRecord::serialize() const {
  Json json{{"format_version", record_version},
            {"launch_id", launch_id},
            {"global_batch_size", global_batch},
            {"world_size", world_size},
            {"strategy", strategy},
            {"settings", settings},
            {"command_digest", command},
            {"earlier_starts", earlier_starts},
            {"working_folder", working_folder},
            {"resume_from_checkpoint", resume},
            {"overwrite_output_dir", overwrite},
            {"fingerprint", fingerprint}};
  if (micro_batch_tokens) json["micro_batch_tokens"] = *micro_batch_tokens;
  if (final_model) {
    json["final_model"] = {{"step", final_model->step}, {"run_step", final_model->run_step}};
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::vector<std::string> changed_settings(const SettingTexts& stored, const SettingTexts& now) {
  SettingTexts all = stored;
  all.insert(now.begin(), now.end());
  std::vector<std::string> changes;
  for (const std::string& name : all | std::views::keys) {
    const bool leaves_result =
        is_listed(name, "report_to logging_dir snapshots run_name project push_to_hub") ||
        name.starts_with("profile") || name.starts_with("hub_") || name.starts_with("wandb_") ||
        name.starts_with("mlflow_");
    if (leaves_result) continue;
    const auto value = [&](const auto& settings) {
      return settings.contains(name) ? settings.at(name) : "default";
    };
    if (stored.contains(name) != now.contains(name) || value(stored) != value(now)) {
      changes.push_back(fmt::format("{} {} -> {}", name, value(stored), value(now)));
    }
  }
  return changes;
}

std::optional<Ending> Ending::read(const fs::path& folder) try {
  if (!fs::is_regular_file(folder / summary_file)) return std::nullopt;
  const Json summary = read_json_object(folder / summary_file);
  const std::string status = summary.at("status");
  if (status != "finished" && status != "stopped_early") return std::nullopt;
  const Json& settings = summary.at("settings");
  const Json& best = summary.at("best_step");
  const bool is_best = settings.at("load_best_model_at_end") == true && !best.is_null();
  Ending ending{{.step = is_best ? best : summary.at("step"), .run_step = summary.at("step")}};
  if (status == "stopped_early") {
    ending.spent_patience = settings.at("early_stopping_patience").get<int64_t>();
  }
  return ending;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace xlaunch
