#include <unistd.h>

#include <cstdlib>

#include "apps/xlaunch/arguments.h"
#include "apps/xlaunch/commands.h"
#include "env/error.h"
#include "launcher/process/spawn.h"
#include "runtime/spec/settings.h"

namespace xlaunch {
namespace {

constexpr std::string_view usage = R"(Usage: xlaunch fetch [recipe.yaml] [TRAIN]

Downloads the model and tokenizes the data, so that `xlaunch train` with the same settings needs no
network and starts at once. Prints where they are.
)";

}  // namespace

int run_prepare_step(const char* step, std::string_view help, Settings flags,
                     const Arguments& arguments) {
  if (asks_for_help(arguments)) {
    fmt::print("{}{}", help, settings_help());
    return 0;
  }
  const JobSettings settings = JobSettings::from_arguments(take_launch_flags(arguments, flags));
  if (!flags.empty()) {
    notice("{} has no effect here: no worker starts", flags.begin()->second.source);
  }
  const std::string program = sibling_executable("xlaunch-prepare");
  ::setenv(settings_variable, settings.serialize().c_str(), 1);
  ::execl(program.c_str(), program.c_str(), step, nullptr);
  fail_with_errno("cannot run " + program);
}

int run_fetch(const Settings& flags, const Arguments& arguments) {
  return run_prepare_step("fetch", usage, flags, arguments);
}

}  // namespace xlaunch
