#include "launcher/plan/saved_progress.h"

#include <nlohmann/json.hpp>

#include "env/base/json.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {
namespace {

constexpr size_t manifest_limit_bytes = size_t{256} << 20;
constexpr int64_t largest_count = int64_t{1} << 40;

std::optional<SavedProgress> read_progress(const std::filesystem::path& folder) try {
  const Json manifest = read_json_object(folder / "manifest.json", manifest_limit_bytes);
  const Json& driver = manifest.at("driver");
  SavedProgress saved{folder,
                      manifest.at("step"),
                      driver.at("global_batch_size"),
                      {driver.at("epoch"), driver.at("row")}};
  for (const int64_t count :
       {saved.step, saved.global_batch, saved.position.epoch, saved.position.row}) {
    if (count < 0 || count > largest_count) return std::nullopt;
  }
  return saved.global_batch > 0 ? std::optional(std::move(saved)) : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace

std::optional<SavedProgress> find_saved_progress(const JobSpec& job) {
  if (job.output.resume.empty()) return std::nullopt;
  if (job.output.resume != "auto") return read_progress(job.output.resume);
  for (const int64_t step : checkpoint_steps(job.output.folder)) {
    if (auto saved = read_progress(checkpoint_path(job.output.folder, step))) return saved;
  }
  return std::nullopt;
}

}  // namespace xlaunch
