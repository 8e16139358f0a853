#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/text.h"
#include "env/process/spawn.h"
#include "launcher/options/program.h"

namespace xlaunch {
namespace {

// Ray has no interface for this but Python's, so the work is done by apps/ray/xlaunch_ray.
int run_ray(const Invocation& call) {
  const fs::path folder = own_executable().parent_path();
  SpawnRequest request{.argv = resolve_program({"xlaunch_ray"}, {{"module", {"true"}}}).argv,
                       .environment = current_environment()};
  for (const auto& [name, setting] : call.options) {
    if (name != "without_libraries") {
      request.argv.push_back(fmt::format("--{}={}", name, setting.value));
    } else if (setting.to_bool()) {
      request.argv.push_back("--" + name);
    }
  }
  request.argv.insert(request.argv.end(), call.arguments.begin(), call.arguments.end());
  request.environment["XLAUNCH_PROGRAMS"] = folder;
  const fs::path of_wheel = folder.parent_path() / "share/xlaunch";
  const fs::path home = fs::exists(of_wheel / "xlaunch_ray") ? of_wheel : folder;
  if (!fs::exists(home / "xlaunch_ray")) {
    refuse("{} is missing; build or install xlaunch again", (home / "xlaunch_ray").string());
  }
  const auto path = get_variable("PYTHONPATH");
  request.environment["PYTHONPATH"] = home.string() + (path ? ":" + *path : "");
  replace_process(request);
}

}  // namespace

Command ray_command() {
  return {.name = "ray",
          .usage = "ray [OPTIONS] -- COMMAND...\nray --pack FOLDER [--without_libraries]",
          .summary = "run a command on a Ray cluster",
          .description = "Reserves nodes of a Ray cluster, and runs an xlaunch command on them.",
          .example = "xlaunch ray --nodes 2 --gpus_per_node 8 -- train job.yaml",
          .options = {option("nodes", "N|MIN:MAX", "1 unless given"),
                      option("gpus_per_node", "N", "By default those of the largest node"),
                      option("cpus_per_node", "N", "By default four for each GPU, or one"),
                      option("timeout", "SECONDS", "How long to wait for MIN nodes (default 600)"),
                      option("last_call", "SECONDS",
                             "How long to wait for MAX nodes before taking fewer (default 30)"),
                      option("max_losses", "N", "Lost nodes to survive (default 3)"),
                      option("address", "ADDRESS", "The cluster, as ray.init takes it"),
                      option("runtime_env", "FILE", "The runtime_env.json that --pack wrote"),
                      option("pack", "FOLDER", "Write a runtime environment with xlaunch in it"),
                      option("without_libraries", "", "Pack only the programs")},
          .takes = Command::Takes::command,
          .run = run_ray};
}

}  // namespace xlaunch
