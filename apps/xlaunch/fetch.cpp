#include <unistd.h>

#include <cstdlib>

#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/process/spawn.h"
#include "launcher/plan/job_request.h"
#include "launcher/plan/stored_settings.h"
#include "runtime/job/settings/settings.h"

namespace xlaunch {
namespace {

int run_fetch(const Invocation& call) {
  return run_prepare_step("fetch", call);
}

}  // namespace

int run_prepare_step(const char* step, const Invocation& call) {
  Objections objections;
  std::vector<std::string> nulls;
  JobSettings settings = read_given_settings(call.arguments, objections, nulls);
  objections.refuse_if_any();
  adopt_stored_settings(settings, nulls);
  if (!call.flags.empty()) {
    notice("{} has no effect here: no worker starts", call.flags.begin()->second.source);
  }
  const std::string program = sibling_executable("xlaunch-prepare");
  ::setenv(settings_variable, settings.serialize().c_str(), 1);
  ::execl(program.c_str(), program.c_str(), step, nullptr);
  fail_with_errno("cannot run " + program);
}

Command fetch_command() {
  return {.name = "fetch",
          .usage = "fetch [recipe.yaml] [TRAIN]",
          .summary = "download and tokenize ahead",
          .description = R"(
Downloads the model and tokenizes the data, so that `xlaunch train` with the same settings needs no
network and starts at once. Prints where they are.)",
          .example = "xlaunch fetch job.yaml",
          .operand = "FILE",
          .takes = Command::Takes::train_settings,
          .needs_runtime = true,
          .run = run_fetch};
}

}  // namespace xlaunch
