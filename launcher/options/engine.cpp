#include "launcher/options/engine.h"

#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/machine/devices.h"
#include "launcher/options/flags.h"
#include "runtime/script/script_job.h"

namespace xlaunch {
namespace {

// The folder whose sitecustomize.py brings the package `xlaunch` into a Python program. That lies
// beside the launcher, or among the packages of the environment that has the wheel.
fs::path find_entry() {
  const fs::path programs = own_executable().parent_path();
  std::vector<fs::path> places{programs / "python"};
  for (const char* libraries : {"lib", "lib64"}) {
    std::error_code missing;
    for (const auto& python : fs::directory_iterator(programs / ".." / libraries, missing)) {
      places.push_back(python.path() / "site-packages");
      places.push_back(python.path() / "dist-packages");
    }
  }
  for (const fs::path& place : places) {
    const fs::path entry = place / "xlaunch/_entry";
    if (is_there(entry / "sitecustomize.py")) return fs::canonical(entry);
  }
  refuse(
      "--engine native needs the Python package xlaunch, which {} does not have; `pip install` the "
      "wheel, or run `scripts/build programs` in a clone",
      programs.string());
}

}  // namespace

void choose_engine(LaunchOptions& options, Program& program) {
  const Setting* engine = find_setting(options.given, "engine");
  Settings given = options.given;
  const Settings layout = take_layout_flags(given);
  if (engine == nullptr || engine->to_choice({"native", "none"}) == "none") {
    if (layout.empty()) return;
    layout.begin()->second.reject("applies to a script only with --engine native; add that");
  }

  const ScriptLaunch launch{{given, options.config_file, options.local_workers, options.logs.quiet},
                            layout};
  const JobSpec job = launch.settle(Json::array(), /*speaks=*/false);
  if (options.rendezvous.max_nodes == 1 && !options.outer) {
    script_mesh(job, options.local_workers);
  }
  const std::string entry = find_entry();
  if (entry.find(':') != std::string::npos) {
    refuse("{} cannot be on Python's path, for its colon; install xlaunch elsewhere", entry);
  }
  const auto path = get_variable("PYTHONPATH");
  program.environment["PYTHONPATH"] = entry + (path ? ":" + *path : "");
  program.environment[engine_variable] = launch.serialize();
  for (const auto& [name, setting] : job.settings.given()) {
    program.fingerprint[name] = setting.value;
  }

  // accelerate is left with its plain data parallelism, of which the engine takes DDP's place.
  options.training.clear();
  if (has_accelerator() && !options.cpu) return;
  if (const auto wish = std::exchange(options.needs_gpus, {})) {
    notice("{} asks for GPUs and none is visible, so the same layout runs on the CPU",
           wish->source);
  }
  if (options.max_world_size() > 1) program.environment["ACCELERATE_USE_CPU"] = "True";
}

}  // namespace xlaunch
