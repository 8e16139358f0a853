#include "runtime/folder/whole_model.h"

#include "env/base/file.h"
#include "runtime/formats/weight_files.h"
#include "runtime/job/adapter/adapter_files.h"

namespace xlaunch {

bool holds_whole_model(const fs::path& folder) try {
  if (fs::exists(folder / adapter_config_file)) return !read_adapter_header(folder).empty();
  return fs::exists(folder / "config.json") && !read_weight_headers(folder).empty();
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace xlaunch
