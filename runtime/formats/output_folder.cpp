#include "runtime/formats/output_folder.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/file.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/model/model_files.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

fs::path checkpoint_path(const fs::path& output, int64_t step) {
  return output / fmt::format("{}{}", checkpoint_prefix, step);
}

std::vector<int64_t> checkpoint_steps(const fs::path& output) {
  std::vector<int64_t> steps;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(output, absent)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(checkpoint_prefix)) continue;
    const auto step = parse_integer(name.substr(checkpoint_prefix.size()));
    if (step && checkpoint_path(output, *step).filename() == name) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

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

}  // namespace xlaunch
