#include <nlohmann/json.hpp>

#include "apps/xlaunch/commands.h"
#include "apps/xlaunch/installation.h"
#include "env/base/error.h"
#include "env/base/version.h"
#include "env/base/visible.h"
#include "env/machine/cuda.h"
#include "env/process/spawn.h"
#include "env/report/report.h"
#include "env/report/sections.h"
#include "launcher/cluster/scheduler.h"
#include "launcher/options/program.h"
#include "launcher/plan/job_request.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {
namespace {

constexpr int report_version = 1;

Json describe_worker() {
  if (torch_version().empty()) return nullptr;
  try {
    return describe_libtorch(sibling_executable("xlaunch-worker"), torch_version());
  } catch (const std::exception& error) {
    // The finding has a remedy of its own.
    const std::string_view cause = error.what();
    return {{"version", torch_version()}, {"error", cause.substr(0, cause.rfind("; "))}};
  }
}

// The interpreter that a launched script would get.
Json describe_interpreter() {
  try {
    return describe_python(resolve_program({"torch"}, {{"module", {"true"}}}).argv.front());
  } catch (const Refusal&) {
    return nullptr;
  }
}

Json describe_config(Settings flags) {
  Json config;
  flags.try_emplace("quiet", Setting{"true", "--quiet"});
  try {
    const LaunchOptions options = resolve_launch_options(flags);
    config = {{"file", options.config_file ? Json(options.config_file->string()) : Json()},
              {"needs_gpus", options.needs_gpus.has_value()},
              {"settings", Json::object()}};
    for (const auto& [name, setting] : options.given) {
      if (name != "quiet") config["settings"][name] = mask_secrets(name, setting.value);
    }
    make_job_spec(resolve_job_settings({}, options));
  } catch (const Refusal& refusal) {
    config["error"] = refusal.what();
  }
  return config;
}

int run_env(const Invocation& call) {
  if (!call.arguments.empty()) {
    refuse("env does not take {:?}; to launch the program env, write /usr/bin/env",
           call.arguments.front());
  }
  const bool as_json = is_switched_on(call.options, "json");

  Json report{
      {"format_version", report_version},
      {"xlaunch", {{"version", version()}, {"compiler", __VERSION__}, {"cuda", built_with_cuda()}}},
      {"libtorch", describe_worker()},
      {"python", describe_interpreter()},
      {"system", describe_system()},
      {"cpus", describe_cpus()},
      {"memory", describe_memory()},
      {"nvidia", describe_nvidia()},
      {"network", describe_network()},
      {"scheduler", describe_scheduler()},
      {"variables", describe_variables()},
      {"config", describe_config(call.flags)}};
  add_findings(report);
  print_result(as_json ? report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"
                       : report_as_text(report));
  return 0;
}

}  // namespace

Command env_command() {
  return {.name = "env",
          .usage = "env [--json] [--config_file FILE]",
          .summary = "describe this machine, for a bug report",
          .description = R"(
Prints this machine's versions, hardware, limits and settings with secrets masked, to paste into a
bug report, and then whatever looks wrong.)",
          .example = "xlaunch env --json > machine.json",
          .options = {option("json", "", "Print one object"),
                      option("config_file", "FILE",
                             "Check this file, instead of accelerate's default one")},
          .takes = Command::Takes::launch_flags,
          .run = run_env};
}

}  // namespace xlaunch
