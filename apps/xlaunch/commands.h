#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/job/settings/setting.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// A command's part of the command line, parsed.
struct Invocation {
  // The launch flags, from either side of the command's name.
  Settings flags;
  // The command's own options.
  Settings options;
  // The other words, in order.
  Arguments arguments;
};

// A command of the launcher. Its parsing, its help and its completion come from here alone.
struct Command {
  // What it takes besides its own options.
  enum class Takes {
    // Only operands.
    nothing,
    // LAUNCH flags.
    launch_flags,
    // TRAIN settings; LAUNCH flags are without effect.
    train_settings,
    // LAUNCH flags and TRAIN settings.
    job,
    // Another command of xlaunch's, after --.
    command,
    // Any program, after --.
    program,
  };

  std::string_view name;
  // Each line follows "xlaunch ".
  std::string_view usage;
  std::string_view summary;
  std::string_view description;
  std::string_view example;
  std::vector<SettingRow> options;
  // Stands for its operands, as a Field's placeholder does for a value.
  std::string_view operand;
  Takes takes = Takes::nothing;
  bool needs_runtime = false;
  // Whether a program of this name is meant after launch flags: `xlaunch --cpu top` runs top(1).
  bool yields_to_program = false;
  // Returns the exit status. It is not called for --help.
  int (*run)(const Invocation& call);

  bool takes_settings() const { return takes == Takes::train_settings || takes == Takes::job; }
  // `flags` stood before the command's name, and `arguments` after it.
  Invocation parse(Settings flags, Arguments arguments) const;
};

// In the order of `xlaunch --help`.
std::span<const Command> commands();
const Command* find_command(std::string_view name);

// Each has a file of its own, and a row in commands.cpp.
Command train_command();
Command generate_command();
Command eval_command();
Command push_command();
Command track_command();
Command plan_command();
Command top_command();
Command report_command();
Command stacks_command();
Command test_command();
Command config_command();
Command env_command();
Command export_command();
Command preview_command();
Command fetch_command();
Command sbatch_command();
Command requeue_command();
Command ray_command();
Command completion_command();
Command help_command();

// `xlaunch -m train` runs the user's module of that name.
bool names_a_program(const Settings& flags);
// What preview and fetch share: becomes `xlaunch-prepare step` with the settings.
int run_prepare_step(const char* step, const Invocation& call);

}  // namespace xlaunch
