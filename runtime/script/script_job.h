#pragma once

#include <string>
#include <string_view>

#include "env/base/json.h"
#include "runtime/job/import/accelerate.h"
#include "runtime/job/plan/layout.h"

namespace xlaunch {

// The launcher hands a ScriptLaunch to a Python program's engine in this variable.
inline constexpr const char* engine_variable = "XLAUNCH_ENGINE";

// What the command line says of a Python script's training. The script adds its own settings
// later, such as the DeepSpeed file in its TrainingArguments, so the files are read in the workers.
struct ScriptLaunch {
  // Empty text is a launch without settings, as by torchrun.
  static ScriptLaunch parse(std::string_view text);
  std::string serialize() const;

  // The job, with every file merged in as for `xlaunch train`. `from_script` has rows of a name,
  // a value, a source, and whether the value is merely a default. Flags win over those, and they
  // win over files unless they are defaults. Overrides are announced if it `speaks`.
  JobSpec settle(const Json& from_script, bool speaks) const;

  LaunchSettings launch;
  // Training settings that were given as flags.
  Settings layout;
};

// Refuses sizes that the world cannot hold.
MeshShape script_mesh(const JobSpec& job, int64_t world_size);

// For each setting that was given, its typed value and its source.
Json describe_settings(const JobSpec& job);

}  // namespace xlaunch
