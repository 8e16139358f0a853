#include "runtime/folder/result.h"

#include <algorithm>

#include "env/base/error.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/saved.h"
#include "runtime/formats/output_folder.h"
#include "runtime/formats/weight_files.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/model/model_files.h"

namespace xlaunch {

bool is_weights_file(const fs::path& file) {
  const std::string name = file.filename();
  return name == single_weights_file || name == weights_index_file ||
         name == adapter_weights_file ||
         (name.starts_with("model-") && name.ends_with(".safetensors"));
}

std::vector<fs::path> model_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    const bool is_weights = is_weights_file(name);
    const bool is_adapter = name == adapter_config_file;
    if (is_weights || is_adapter || std::ranges::count(companion_files(), name) > 0) {
      files.push_back(entry.path());
    }
  }
  for (const std::string& name : named_template_files(folder)) files.push_back(folder / name);
  std::ranges::sort(files);
  return files;
}

bool holds_model(const fs::path& folder) {
  return std::ranges::any_of(model_files_in(folder), is_weights_file);
}

bool holds_whole_model(const fs::path& folder) try {
  if (fs::exists(folder / adapter_config_file)) return !read_adapter_header(folder).empty();
  return fs::exists(folder / "config.json") && !read_weight_headers(folder).empty();
} catch (const std::runtime_error&) {
  return false;
}

bool is_run_folder(const fs::path& folder) {
  return RunRecord::read(folder) || Ending::read(folder) ||
         std::ranges::any_of(checkpoint_steps(folder), [&](int64_t step) {
           return fs::exists(checkpoint_path(folder, step) / manifest_file);
         });
}

std::optional<FinalModel> find_final_model(const fs::path& run) {
  if (!holds_model(run)) return std::nullopt;
  const fs::path logs = logs_of_saved_run(run);
  if (const auto ending = Ending::read(logs)) return ending->model;
  const auto record = RunRecord::read(logs);
  return record ? record->final_model : std::nullopt;
}

Result find_result(const fs::path& run, const std::function<bool(const fs::path&)>& is_whole) {
  const std::vector<int64_t> steps = checkpoint_steps(run);
  const auto whole = [&](int64_t step) -> std::optional<fs::path> {
    fs::path checkpoint = checkpoint_path(run, step);
    if (std::ranges::count(steps, step) == 0 || !is_whole(checkpoint)) return std::nullopt;
    return checkpoint;
  };
  const std::optional<FinalModel> model = find_final_model(run);
  for (const int64_t step : steps) {
    if (model && step <= model->run_step) break;
    const auto newest = whole(step);
    if (!newest) continue;
    const auto saved = SavedRun::read(*newest);
    if (!saved || !saved->best_step()) return {step, "its newest checkpoint", false, newest};

    const int64_t best = *saved->best_step();
    const Result result{best, "whose held-out loss is the lowest so far",
                        model && model->step == best, best == step ? newest : whole(best)};
    if (result.is_final_model || result.checkpoint) return result;
    refuse("{}: its best step, {}, has no whole checkpoint; name another, such as {}", run.string(),
           best, newest->string());
  }
  if (model) {
    return {model->step,
            model->step == model->run_step ? "its final model" : "whose held-out loss was lowest",
            true, whole(model->step)};
  }
  if (!steps.empty()) refuse("{}: none of its checkpoints is whole; name another", run.string());
  if (!holds_model(run)) {
    refuse("{}: its run has saved no weights; wait for a checkpoint, or name another run",
           run.string());
  }
  return {.is_final_model = true};
}

Result guess_result(const fs::path& run) {
  return find_result(
      run, [](const fs::path& checkpoint) { return SavedRun::read(checkpoint).has_value(); });
}

}  // namespace xlaunch
