#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/spec/job_spec.h"

namespace xlaunch {

inline constexpr const char* metrics_file = "metrics.jsonl";
inline constexpr const char* summary_file = "summary.json";

std::filesystem::path checkpoint_path(const std::filesystem::path& output, int64_t step);

// The steps of the folder's checkpoints, whole or not, newest first.
std::vector<int64_t> checkpoint_steps(const std::filesystem::path& output);

// The model's weights and companion files that the folder holds.
std::vector<std::filesystem::path> model_files_in(const std::filesystem::path& folder);

// run.json: what a restart must know even before the first checkpoint.
struct RunRecord {
  std::string run_id;
  // As given, but for those that only say how to treat earlier results.
  std::map<std::string, std::string> settings;
  int64_t global_batch = 0;
  int64_t world_size = 0;
  std::string strategy;

  // Empty unless the folder holds the record of a run with this job's settings.
  static std::optional<RunRecord> read(const JobSpec& job);
  static std::map<std::string, std::string> settings_of(const JobSpec& job);
  void write(const std::filesystem::path& output) const;
};

// Whether the job goes on from checkpoints in its own output folder.
bool resumes_in_place(const JobSpec& job);

// Refuses an output folder that cannot be written, or whose results the job would replace unasked.
void check_output_folder(const JobSpec& job);

}  // namespace xlaunch
