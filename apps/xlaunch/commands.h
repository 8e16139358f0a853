#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "launcher/options/flags.h"

namespace xlaunch {

// A command of the launcher. Its help and its completion come from here alone.
//
// The name of a value tells completion what to offer: words in lower case between | are choices,
// and FILE, FOLDER and PATH are paths.
struct Command {
  struct Option {
    std::string_view name;
    // Empty for a switch.
    std::string_view value_name;
    std::string_view help;
  };

  // What it takes besides its own options.
  enum class Takes {
    nothing,
    train_settings,
    // LAUNCH flags and TRAIN settings.
    job,
    // Another command of xlaunch's, after --.
    command,
  };

  std::string_view name;
  // Each line follows "xlaunch ".
  std::string_view usage;
  std::string_view summary;
  std::string_view description;
  std::string_view example;
  std::vector<Option> options;
  // The name of the values that are no option's.
  std::string_view operand;
  Takes takes = Takes::nothing;
  bool needs_runtime = false;
  // After launch flags, which it has no use for, its name means a program if there is one.
  bool yields_to_program = false;
  // Gets the launch flags that stood before the name and the arguments after it, and returns the
  // exit status. It is not called for --help.
  int (*run)(const Settings& flags, const Arguments& arguments);
};

// In the order of `xlaunch --help`.
std::span<const Command> commands();
const Command* find_command(std::string_view name);

// Each has a file of its own, and a row in commands.cpp.
Command train_command();
Command plan_command();
Command top_command();
Command report_command();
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

// For whatever is not a command. `arguments` begin with the program.
int run_program(const Settings& flags, const Arguments& arguments);
// For flags with --hostfile. `arguments` begin with the command's or the program's name.
int run_on_hosts(const Settings& flags, const Arguments& arguments);
// What preview and fetch share: becomes `xlaunch-prepare step` with the settings.
int run_prepare_step(const char* step, Settings flags, const Arguments& arguments);

}  // namespace xlaunch
