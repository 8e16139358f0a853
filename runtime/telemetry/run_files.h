#pragma once

#include <string_view>

#include "env/base/file.h"

namespace xlaunch {

// In the output folder; docs/formats.md describes them.
inline constexpr const char* trace_file = "trace.json";
inline constexpr const char* report_file = "report.html";
inline constexpr const char* model_card_file = "README.md";
inline constexpr const char* tensorboard_folder = "tensorboard";
// The launcher that leads the job writes the third. It writes the others for a script, and rank 0
// does for `train`.
inline constexpr const char* samples_file = "history/samples.jsonl";
inline constexpr const char* latest_file = "history/latest.json";
inline constexpr const char* launcher_file = "history/launcher.jsonl";
// What each tracker has been sent of the run.
inline constexpr const char* mlflow_file = "history/mlflow.json";
inline constexpr const char* wandb_file = "history/wandb.json";
// Each is the oldest version that can hold it, so that as many releases as possible can read it.
inline constexpr int history_version = 1;
inline constexpr int script_history_version = 2;

// The same for every launcher and attempt of one job.
inline constexpr const char* job_id_variable = "XLAUNCH_JOB_ID";

inline constexpr std::string_view report_opening = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="xlaunch report">
)";

inline constexpr std::string_view model_card_opening = "---\n# Written by xlaunch.";

// Whether the file begins with `opening`. That tells xlaunch's report or trace from a user's own
// file of the same name.
bool has_opening(const fs::path& path, std::string_view opening);

// Appends the whole record or nothing, since half a record on a full disk would hide those that
// follow.
void append_record(const File& file, std::string_view record);

}  // namespace xlaunch
