#include "runtime/folder/top_model.h"

#include <algorithm>

#include "env/base/file.h"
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

}  // namespace xlaunch
