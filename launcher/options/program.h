#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/process/lookup.h"
#include "env/process/spawn.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

// As find_executable, for a program that xlaunch itself needs. Refuses its absence with `remedy`.
std::string require_program(const std::string& name, std::string_view remedy);

// What every worker runs.
struct Program {
  // The first is the executable's path.
  Arguments argv;
  // Added to each worker's environment.
  Variables environment;
  // Settings on which all nodes must agree, by the name that an error should show.
  std::map<std::string, std::string> fingerprint;
  // xlaunch's own worker: it resumes by itself, reports its failures, and rank 0 speaks for it.
  bool native = false;
  // The launcher itself has put the interpreter before a script or a module.
  bool is_python = false;
  // A native worker trains on the GPU of its local rank.
  bool on_gpus = false;
  // It is `xlaunch-worker train`, which gets a Vault and spares, and has a `rescue` command.
  bool takes_snapshots = false;
};

// The script, module or executable that `command` begins with. `given` says how to run it.
Program resolve_program(const Arguments& command, const Settings& given);

// Whether the command, or a script among its words, names Python or a .py file.
bool mentions_python(const Arguments& argv);

// Replaces $name, ${name} and $$ as Python's string.Template does, and leaves other text alone.
std::string substitute(std::string_view text, const Variables& values);

}  // namespace xlaunch
