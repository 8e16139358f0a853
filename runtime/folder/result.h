#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/folder/record.h"

namespace xlaunch {

// Whether the file has a name that a model's or an adapter's weights, or their index, are given.
bool is_weights_file(const std::filesystem::path& file);

// The model's weights and companion files that the folder holds.
std::vector<std::filesystem::path> model_files_in(const std::filesystem::path& folder);

// Whether it has a model's or an adapter's weights at its top.
bool holds_model(const std::filesystem::path& folder);
// Whether it has their config too, and all of them at their full length. No element is read.
bool holds_whole_model(const std::filesystem::path& folder);

// Whether xlaunch has trained in this folder.
bool is_run_folder(const std::filesystem::path& folder);
// Empty if the folder has no model, or one that is not of the run whose checkpoints it holds.
std::optional<FinalModel> find_final_model(const std::filesystem::path& run);

// The weights that a run has given so far: its final model if it has saved nothing since; otherwise
// its newest whole checkpoint or, under load_best_model_at_end, the best.
struct Result {
  // Empty for a model of which the folder records nothing.
  std::optional<int64_t> step;
  // Completes "the result is step 14, ...".
  const char* reason = "";
  // One or both hold these weights: the model at the top of the folder, and a whole checkpoint.
  bool is_final_model = false;
  std::optional<std::filesystem::path> checkpoint;
};

// Refuses a run that has no weights, or whose best checkpoint is lost. `is_whole` is asked once at
// most about each checkpoint, and last about the result's.
Result find_result(const std::filesystem::path& run,
                   const std::function<bool(const std::filesystem::path&)>& is_whole);
// Takes a checkpoint for whole if its manifest can be read, which takes no time.
Result guess_result(const std::filesystem::path& run);

}  // namespace xlaunch
