#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// The launcher hands these to the workers, for the fields of RunRecord that they are named after.
// The first differs between two starts of the launcher, and not between the attempts of one.
inline constexpr const char* launch_id_variable = "XLAUNCH_LAUNCH_ID";
inline constexpr const char* command_variable = "XLAUNCH_COMMAND_DIGEST";
inline constexpr const char* earlier_starts_variable = "XLAUNCH_EARLIER_STARTS";

using SettingTexts = std::map<std::string, std::string>;

// The model at the top of a run's folder.
struct FinalModel {
  // Whose weights it has: the last step, or the best.
  int64_t step = 0;
  // How far the run had come when it wrote the model.
  int64_t run_step = 0;
};

// run.json: the job that has the folder, as far as a restart or an export must know it. A record
// of the first release ends with `strategy`, and leaves the other fields empty.
struct RunRecord {
  std::string launch_id;
  // As given, but for those that only say how to treat earlier results.
  SettingTexts settings;
  int64_t global_batch = 0;
  int64_t world_size = 0;
  std::string strategy;
  std::optional<int64_t> micro_batch_tokens;

  // A digest of the command line, and how often a scheduler had started the job before.
  std::string command;
  int64_t earlier_starts = 0;
  // Where the relative paths of `settings` begin.
  std::string working_folder;
  std::string resume;
  bool overwrite = false;
  // Of the model and the examples.
  std::string fingerprint;
  std::optional<FinalModel> final_model;

  // Empty if the folder has no record that can be read.
  static std::optional<RunRecord> read(const std::filesystem::path& folder);
  // Empty unless the folder holds the record of an earlier attempt of this very job. Refuses a
  // record that cannot be read, because the job might then replace its own work.
  static std::optional<RunRecord> of_earlier_attempt(const JobSpec& job,
                                                     const std::string& launch_id);
  // Fills in all that the job and the launcher's variables say, but for the launch's id.
  static RunRecord describe(const JobSpec& job);
  static SettingTexts settings_of(const JobSpec& job);
  std::string serialize() const;
};

// "name old -> new" for each setting that makes `now` another job than `stored`.
std::vector<std::string> changed_settings(const SettingTexts& stored, const SettingTexts& now);

// What summary.json says of a run that came to its end.
struct Ending {
  FinalModel model;
  // The early_stopping_patience that ran out, if that ended the run.
  std::optional<int64_t> spent_patience;

  // Empty for a run that is live, dead or interrupted.
  static std::optional<Ending> read(const std::filesystem::path& folder);
};

}  // namespace xlaunch
