#include "apps/xlaunch/installation.h"

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/process/spawn.h"
#include "launcher/options/program.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {
namespace {

bool has_runtime(const fs::path& launcher) {
  std::error_code missing;
  const fs::path real = fs::canonical(launcher, missing);
  return !missing && is_executable(real.parent_path() / "xlaunch-worker");
}

}  // namespace

std::string_view torch_version() {
  return XLAUNCH_TORCH_VERSION;
}

void require_runtime(std::string_view command) {
  if (!torch_version().empty() || has_runtime(own_executable())) return;
  const std::string cause =
      fmt::format("`{}` needs the training runtime, and {} is the launcher alone", command,
                  own_executable().string());
  // An activated environment's wheel hides a whole installation.
  for (const fs::path folder : split_list(get_variable("PATH").value_or(""), ':')) {
    if (has_runtime(folder / "xlaunch")) {
      refuse("{}; run {} instead", cause, (folder / "xlaunch").string());
    }
  }
  refuse("{}; run `scripts/install PREFIX` in a clone of xlaunch, then PREFIX/bin/xlaunch", cause);
}

}  // namespace xlaunch
