#include "apps/xlaunch/commands.h"

#include <algorithm>

namespace xlaunch {

std::span<const Command> commands() {
  // clang-format off
  static const Command table[] = {
      train_command(),
      plan_command(),
      preview_command(),
      fetch_command(),
      top_command(),
      report_command(),
      export_command(),
      test_command(),
      config_command(),
      env_command(),
      sbatch_command(),
      requeue_command(),
      ray_command(),
      completion_command(),
      help_command(),
  };
  // clang-format on
  return table;
}

const Command* find_command(std::string_view name) {
  const auto found = std::ranges::find(commands(), name, &Command::name);
  return found == commands().end() ? nullptr : &*found;
}

}  // namespace xlaunch
