#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/spec/job_spec.h"

namespace xlaunch {

// Differs between two starts of the launcher, and not between the attempts of one.
inline constexpr const char* launch_id_variable = "XLAUNCH_LAUNCH_ID";

inline constexpr const char* record_file = "run.json";
inline constexpr const char* metrics_file = "metrics.jsonl";
inline constexpr const char* summary_file = "summary.json";

std::filesystem::path checkpoint_path(const std::filesystem::path& output, int64_t step);

// The steps of the folder's checkpoints, whole or not, newest first.
std::vector<int64_t> checkpoint_steps(const std::filesystem::path& output);

// The model's weights and companion files that the folder holds.
std::vector<std::filesystem::path> model_files_in(const std::filesystem::path& folder);

// run.json: what a restart must know even before the first checkpoint.
struct RunRecord {
  std::string launch_id;
  // As given, but for those that only say how to treat earlier results.
  std::map<std::string, std::string> settings;
  int64_t global_batch = 0;
  int64_t world_size = 0;
  std::string strategy;
  // Empty in a record that does not hold it.
  std::optional<int64_t> micro_batch_tokens;

  // Empty unless the folder holds the record of an earlier attempt of this very job.
  static std::optional<RunRecord> read(const JobSpec& job, const std::string& launch_id);
  static std::map<std::string, std::string> settings_of(const JobSpec& job);
  void write(const std::filesystem::path& output) const;
};

// "name old -> new" for each setting that makes `now` another job than `stored`.
std::vector<std::string> changed_settings(const std::map<std::string, std::string>& stored,
                                          const std::map<std::string, std::string>& now);

// Whether the job goes on from checkpoints in its own output folder.
bool resumes_in_place(const JobSpec& job);

// Refuses an output folder that cannot be written, or whose results the job would replace unasked.
void check_output_folder(const JobSpec& job);

// For a job that was to resume and found nothing whole: refuses to replace a model unasked.
void check_fresh_start(const JobSpec& job);

}  // namespace xlaunch
