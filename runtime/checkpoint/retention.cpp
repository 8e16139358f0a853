#include "runtime/checkpoint/retention.h"

#include <algorithm>

#include "env/file.h"
#include "runtime/spec/output_folder.h"

namespace xlaunch {

namespace {

constexpr const char* draft_suffix = ".partial";
constexpr const char* removed_suffix = ".removed";

fs::path hidden(const fs::path& path, const char* suffix) {
  return path.parent_path() / ("." + path.filename().string() + suffix);
}

}  // namespace

fs::path draft_of(const fs::path& checkpoint) {
  return hidden(checkpoint, draft_suffix);
}

void publish_checkpoint(const fs::path& checkpoint) {
  const fs::path replaced = hidden(checkpoint, removed_suffix);
  fs::remove_all(replaced);
  if (fs::exists(checkpoint)) fs::rename(checkpoint, replaced);
  fs::rename(draft_of(checkpoint), checkpoint);
  sync_folder(checkpoint.parent_path());
  fs::remove_all(replaced);
}

void remove_checkpoint(const fs::path& checkpoint) {
  const fs::path removed = hidden(checkpoint, removed_suffix);
  fs::remove_all(removed);
  fs::rename(checkpoint, removed);
  fs::remove_all(removed);
}

std::optional<fs::path> set_aside_after(const fs::path& output, int64_t step) {
  std::vector<int64_t> later = checkpoint_steps(output);
  std::erase_if(later, [&](int64_t other) { return other <= step; });
  if (later.empty()) return std::nullopt;
  fs::path folder;
  for (int number = 1; folder.empty() || !fs::create_directory(folder); ++number) {
    folder = output / ("superseded-" + std::to_string(number));
  }
  for (const int64_t other : later) {
    fs::rename(checkpoint_path(output, other), checkpoint_path(folder, other));
  }
  return folder;
}

void remove_leftovers(const fs::path& output) {
  for (const auto& entry : fs::directory_iterator(output)) {
    const std::string name = entry.path().filename();
    const bool is_ours = name.starts_with(".checkpoint-") || name.starts_with(".model");
    if (is_ours && (name.ends_with(draft_suffix) || name.ends_with(removed_suffix))) {
      fs::remove_all(entry);
    }
  }
}

void prune_checkpoints(const fs::path& output, int64_t newest, int64_t limit,
                       std::optional<int64_t> best) {
  std::vector<int64_t> steps = checkpoint_steps(output);
  const auto protected_count =
      std::ranges::count_if(steps, [&](int64_t step) { return step == newest || step == best; });
  std::erase_if(steps, [&](int64_t step) { return step >= newest || step == best; });
  for (int64_t i = std::max<int64_t>(limit - protected_count, 0); i < std::ssize(steps); ++i) {
    remove_checkpoint(checkpoint_path(output, steps[i]));
  }
}

}  // namespace xlaunch
