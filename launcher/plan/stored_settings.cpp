#include "launcher/plan/stored_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/owner.h"
#include "runtime/folder/saved.h"
#include "runtime/formats/output_folder.h"
#include "runtime/job/settings/setting.h"
#include "runtime/job/settings/table/row.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {
namespace {

// The settings of a run, and the file that they are from.
struct Stored {
  SettingTexts settings;
  fs::path source;
  // Where its relative paths began, if that is known and is not the working folder.
  fs::path working_folder;
  // Whether the working folder is a copy of that one, with the run at the same place in both.
  bool is_copy = false;
};

Stored locate(Stored stored, const fs::path& run, const std::optional<RunRecord>& record) {
  std::error_code absent;
  if (!record || is_same_file(record->working_folder, ".")) return stored;
  stored.working_folder = record->working_folder;
  const fs::path twin = stored.working_folder / fs::relative(run, absent);
  const auto original = RunRecord::read(logs_of_saved_run(twin));
  stored.is_copy =
      original && original->working_folder == record->working_folder && !is_same_file(twin, run);
  return stored;
}

std::optional<Stored> find_stored(const OutputSpec& output) {
  const bool is_auto = output.resume == "auto";
  const fs::path run = is_auto ? fs::path(output.folder) : fs::path(output.resume) / "..";
  settle_if_idle(run);
  const fs::path logs = logs_of_saved_run(run);
  const auto record = RunRecord::read(logs);
  if (is_auto && record) return locate({record->settings, logs / record_file}, run, record);
  std::vector<fs::path> checkpoints;
  if (is_auto) {
    for (const int64_t step : checkpoint_steps(run)) {
      checkpoints.push_back(checkpoint_path(run, step));
    }
  } else {
    checkpoints.emplace_back(output.resume);
  }
  for (const fs::path& checkpoint : checkpoints) {
    if (const auto saved = SavedRun::read(checkpoint)) {
      return locate({saved->state.settings, checkpoint / manifest_file}, run, record);
    }
  }
  return std::nullopt;
}

// A path that was relative to another working folder. A Hub id or a template's name is no file.
std::string rebased(const std::string& name, const std::string& text, const Stored& stored) {
  constexpr std::string_view wildcards = "*?[{";
  const fs::path& from = stored.working_folder;
  const bool may_be_path = name.ends_with("_path") || name.ends_with("_dir") ||
                           name == "chat_template" || name == "dataset_name";
  if (!may_be_path || from.empty() || text.empty() || text.starts_with('/')) return text;
  const size_t wildcard = text.find_first_of(wildcards);
  const bool is_glob =
      name.ends_with("data_path") && wildcard != std::string::npos && !is_there(from / text);
  // Of a glob, only the folders before its first wildcard can be looked for.
  const fs::path fixed = is_glob ? text.substr(0, text.rfind('/', wildcard) + 1) : text;
  if (!is_there(from / fixed) || (stored.is_copy && is_there("." / fixed))) return text;
  if (!is_glob) return from / text;
  std::string pattern;
  for (const char c : from.string()) {
    if (c == '\\' || wildcards.find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return fs::path(pattern) / text;
}

// The same for each file or folder in reward_funcs.
std::string rebased_rewards(const std::string& text, const Stored& stored) {
  const std::vector<std::string> given = list_items(text);
  std::vector<std::string> entries = given;
  for (std::string& entry : entries) {
    const size_t file_end = entry.rfind(".py:");
    const std::string path = file_end == std::string::npos ? entry : entry.substr(0, file_end + 3);
    entry.replace(0, path.size(), rebased("reward_path", path, stored));
  }
  return entries == given ? text : Json(entries).dump();
}

// The same for the paths in a list of sources.
std::string rebased_sources(const std::string& text, const Stored& stored) {
  const auto rebase = [&](Json& path) {
    if (path.is_string()) path = rebased("data_path", path, stored);
  };
  const Json given = parse_json(text, stored.source.string());
  Json sources = given;
  for (Json& source : sources) {
    rebase(source);
    if (!source.is_object()) continue;
    for (const char* key : {"path", "dataset_info", "data_files"}) {
      if (!source.contains(key)) continue;
      for (Json& path : source[key]) rebase(path);
    }
  }
  return sources == given ? text : sources.dump();
}

std::string as_it_reads_here(const std::string& name, const std::string& text,
                             const Stored& stored) {
  if (name == "reward_funcs") return rebased_rewards(text, stored);
  return name.ends_with("datasets") ? rebased_sources(text, stored) : rebased(name, text, stored);
}

// A given setting, and the stored ones that would beat it or be refused beside it.
constexpr std::pair<const char*, const char*> rivalries[] = {
    {"num_train_epochs", "max_steps"},
    {"warmup_ratio", "warmup_steps"},
    {"warmup_steps", "warmup_ratio"},
    {"save_steps", "save_strategy"},
    {"eval_steps", "eval_strategy"},
    {"logging_steps", "logging_strategy"},
    {"eval_data_path", "eval_datasets eval_fraction test_split_size dataset_test_split"},
    {"eval_datasets", "eval_data_path eval_fraction test_split_size dataset_test_split"},
    {"eval_fraction", "eval_data_path eval_datasets test_split_size dataset_test_split"},
    {"test_split_size", "eval_data_path eval_datasets eval_fraction dataset_test_split"},
    {"dataset_test_split", "eval_data_path eval_datasets eval_fraction test_split_size"},
    {"data_path",
     "datasets dataset_name dataset_config dataset_revision dataset_train_split "
     "dataset_test_split"},
    {"datasets",
     "data_path dataset_name dataset_config dataset_revision dataset_train_split "
     "dataset_test_split"},
    {"dataset_name", "data_path datasets"},
    {"mixed_precision", "bf16 fp16"}};

// One word for all the spellings of a type.
std::string_view type_in(const SettingTexts& settings, const char* name) {
  const auto found = settings.find(name);
  if (found == settings.end()) return "";
  const std::string word = to_lower(trim(found->second));
  if (word == "auto" || word == "none") return "";
  if (word.ends_with("bf16") || word.ends_with("bfloat16")) return "bf16";
  return word.ends_with("16") || word.ends_with("half") ? "fp16" : "fp32";
}

void displace_precision(const JobSettings& given, SettingTexts& stored) {
  // What a stored stand-in has set is stored beside it, and is set again from the new one.
  const auto drop_derived = [&](const char* name, const char* stand_in) {
    const std::string_view type = type_in(stored, stand_in);
    if (given.has(stand_in) && !type.empty() && type == type_in(stored, name)) stored.erase(name);
  };
  drop_derived("mixed_precision", "dtype");
  drop_derived("mixed_precision", "bnb_4bit_compute_dtype");
  drop_derived("save_dtype", "dtype");
  if (given.has("bnb_4bit_compute_dtype") &&
      type_in(stored, "mixed_precision") == type_in(stored, "dtype")) {
    stored.erase("mixed_precision");
  }
  for (const auto& [name, other] : {std::pair{"bf16", "fp16"}, {"fp16", "bf16"}}) {
    const Setting* value = given.find(name);
    if (value == nullptr) continue;
    const bool is_on = parse_boolean(value->value) == true;
    if (is_on) stored.erase(other);
    if (is_on != (type_in(stored, "mixed_precision") == name)) stored.erase("mixed_precision");
  }
}

}  // namespace

JobSettings folder_settings(const JobSettings& settings) {
  JobSettings own;
  for (const char* name : {"output_dir", "resume_from_checkpoint", "overwrite_output_dir"}) {
    if (const Setting* value = settings.find(name)) own.set(name, *value);
  }
  return own;
}

void adopt_stored_settings(JobSettings& given, const std::vector<std::string>& nulls) {
  const bool has_model = given.has("model_name_or_path");
  const bool has_data =
      given.has("data_path") || given.has("dataset_name") || given.has("datasets");
  if ((has_model && has_data) || !given.has("resume_from_checkpoint")) return;
  const OutputSpec output = make_job_spec(folder_settings(given)).output;
  if (output.resume.empty()) return;
  std::optional<Stored> stored = find_stored(output);
  if (!stored && (has_model || has_data)) return;
  if (!stored) {
    refuse("{}: {} holds no {} to take the settings from; name {}, or the model and the data",
           given.describe("resume_from_checkpoint"),
           output.resume == "auto" ? output.folder : output.resume,
           output.resume == "auto" ? "run" : "checkpoint",
           output.resume == "auto" ? "the run's --output_dir" : "another");
  }
  notice("going on with the settings in {}", stored->source.string());
  SettingTexts& settings = stored->settings;
  // That was leave to change the examples once.
  settings.erase("ignore_data_skip");
  displace_precision(given, settings);
  for (const std::string& name : nulls) settings.erase(name);
  for (const auto& [name, rivals] : rivalries) {
    if (!given.has(name)) continue;
    for (const std::string& rival : split_list(rivals, ' ')) settings.erase(rival);
  }
  for (const auto& [name, text] : settings) {
    given.suggest(name,
                  {as_it_reads_here(name, text, *stored), stored->source, Setting::Origin::recipe});
  }
}

JobSettings stored_settings_of(const fs::path& saved) {
  const bool is_checkpoint = fs::exists(saved / manifest_file);
  const auto stored =
      find_stored({.folder = saved, .resume = is_checkpoint ? saved.string() : "auto"});
  JobSettings settings;
  if (!stored) return settings;
  for (const auto& [name, text] : stored->settings) {
    settings.set(name,
                 {as_it_reads_here(name, text, *stored), stored->source, Setting::Origin::recipe});
  }
  return settings;
}

JobSettings stored_data_settings(const fs::path& saved) {
  const JobSettings all = stored_settings_of(saved);
  const auto data = std::ranges::find(training_rows(), "Data", &SettingGroup::title);
  JobSettings settings;
  for (const auto& [name, setting] : all.given()) {
    const bool is_of_data =
        find_row(data->settings, name) != nullptr && !is_listed(name, "streaming packing");
    if (is_of_data ||
        is_listed(
            name,
            "objective do_eval eval_strategy eval_steps cache_dir mixed_precision bf16 fp16")) {
      settings.set(name, setting);
    }
  }
  return settings;
}

bool names_scorable_data(const JobSettings& settings) {
  const Setting* objective = settings.find("objective");
  return (settings.has("data_path") || settings.has("datasets") || settings.has("dataset_name")) &&
         (objective == nullptr || is_listed(to_lower(objective->value), "sft dpo kto"));
}

}  // namespace xlaunch
