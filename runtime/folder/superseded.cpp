#include "runtime/folder/superseded.h"

#include "env/base/error.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/top_model.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {

namespace {

constexpr std::string_view superseded_prefix = "superseded-";
constexpr const char* outgoing_mark = ".outgoing";

std::vector<fs::path> outgoing_runs(const fs::path& output) {
  std::vector<fs::path> runs;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(output, absent)) {
    if (entry.path().filename().string().starts_with(superseded_prefix) &&
        fs::exists(entry.path() / outgoing_mark, absent)) {
      runs.push_back(entry.path());
    }
  }
  return runs;
}

}  // namespace

fs::path next_superseded(const fs::path& output) {
  for (int number = 1;; ++number) {
    fs::path folder = output / fmt::format("{}{}", superseded_prefix, number);
    if (!fs::exists(fs::symlink_status(folder))) return folder;
  }
}

void copy_logs(const fs::path& output, const fs::path& folder) {
  fs::create_directory(folder);
  for (const char* name : {record_file, summary_file, metrics_file}) {
    if (fs::is_regular_file(output / name)) fs::copy_file(output / name, folder / name);
  }
}

void link_model(const fs::path& output, const fs::path& folder) {
  for (const fs::path& file : model_files_in(output)) {
    const fs::path link = folder / file.lexically_relative(output);
    // A kill may have left half a copy.
    fs::remove_all(link);
    if (fs::exists(file)) link_or_copy(file, link);
  }
}

void keep_former_best(const fs::path& output, int64_t best_step) {
  const fs::path best = checkpoint_path(output, best_step);
  if (!fs::exists(best) && model_files_in(output).empty()) return;
  const fs::path folder = next_superseded(output);
  copy_logs(output, folder);
  link_model(output, folder);
  for (const fs::path& name : fs::exists(best) ? files_below(best) : std::vector<fs::path>()) {
    link_or_copy(best / name, checkpoint_path(folder, best_step) / name);
  }
  sync_folder(folder);
  notice("the result so far, whose best step was {}, is kept in {}", best_step, folder.string());
}

void make_outgoing(const fs::path& output, const fs::path& logs) {
  link_model(output, logs);
  for (const int64_t step : checkpoint_steps(output)) {
    fs::rename(checkpoint_path(output, step), checkpoint_path(logs, step));
  }
  File::create(logs / outgoing_mark, 0);
  const fs::path folder = next_superseded(output);
  fs::rename(logs, folder);
  notice("the earlier run is moved to {}, and stays there unless this job proves sound",
         folder.string());
}

void drop_outgoing_run(const fs::path& output) try {
  for (const fs::path& run : outgoing_runs(output)) {
    const std::vector<int64_t> steps = checkpoint_steps(run);
    // Under this name, the next owner removes what a kill leaves of it.
    const fs::path bin = output / ".checkpoint-outgoing.removed";
    fs::rename(run, bin);
    notice("the new run in {} is sound, so the earlier run's logs{} are removed", output.string(),
           steps.empty() ? "" : fmt::format(" and its checkpoints up to step {}", steps.front()));
    fs::remove_all(bin);
  }
} catch (const std::runtime_error& error) {
  notice("the earlier run could not be removed: {}", error.what());
}

void keep_outgoing_run(const fs::path& output) {
  for (const fs::path& run : outgoing_runs(output)) fs::remove(run / outgoing_mark);
}

}  // namespace xlaunch
