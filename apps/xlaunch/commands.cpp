#include "apps/xlaunch/commands.h"

#include <algorithm>

#include "env/base/error.h"
#include "launcher/options/flags.h"
#include "runtime/job/settings/command_line.h"

namespace xlaunch {

Invocation Command::parse(Settings flags, Arguments arguments) const {
  if (takes == Takes::launch_flags || takes_settings()) {
    arguments = take_launch_flags(arguments, flags);
  } else if (!flags.empty()) {
    const Setting& first = flags.begin()->second;
    if (takes == Takes::nothing) first.reject(fmt::format("has no use in {}; leave it out", name));
    refuse("{0} stands before `{1}`; write {1}'s options after its name, and the job's after --",
           first.source, name);
  }

  CommandLine line = parse_flags(arguments, options);
  Invocation call{.flags = std::move(flags), .arguments = std::move(line.rest)};
  for (auto& [row, setting] : line.flags) {
    if (setting.value.empty()) refuse("{} needs a value; give one after it", setting.source);
    call.options.insert_or_assign(std::string(row->name()), std::move(setting));
  }
  if (takes != Takes::nothing) return call;
  for (auto word = call.arguments.begin(); word != call.arguments.end(); ++word) {
    if (*word == "--") {
      call.arguments.erase(word);
      break;
    }
    if (word->starts_with('-')) {
      refuse("{0} does not take {1:?}; see `xlaunch {0} --help`", name, *word);
    }
  }
  return call;
}

bool names_a_program(const Settings& flags) {
  return is_switched_on(flags, "module") || is_switched_on(flags, "no_python");
}

std::span<const Command> commands() {
  // clang-format off
  static const Command table[] = {
      train_command(),
      generate_command(),
      eval_command(),
      plan_command(),
      preview_command(),
      fetch_command(),
      top_command(),
      report_command(),
      track_command(),
      stacks_command(),
      export_command(),
      push_command(),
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
