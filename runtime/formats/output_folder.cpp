#include "runtime/formats/output_folder.h"

#include <algorithm>
#include <cstdlib>

#include "env/base/error.h"
#include "env/base/file.h"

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
    const int64_t step = std::strtoll(name.c_str() + checkpoint_prefix.size(), nullptr, 10);
    if (checkpoint_path(output, step).filename() == name) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

}  // namespace xlaunch
