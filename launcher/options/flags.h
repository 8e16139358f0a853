#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/setting.h"

namespace xlaunch {

using Arguments = std::vector<std::string>;

struct Flag {
  // Whose flag it is. A command with only torchrun's does not read accelerate's default file.
  enum class Peer { torchrun, accelerate, both, xlaunch };

  std::string_view name;
  Peer peer;
  // Stands for the value in the help; empty for a switch.
  std::string_view value_name;
  // Empty for flags that only pass through to accelerate.
  std::string_view help;
  char letter = 0;
  // The flag whose setting this one is another name for.
  std::string_view same_as;
  // Why it is refused, and what to do instead.
  std::string_view refusal;

  std::string_view setting_name() const { return same_as.empty() ? name : same_as; }
};

std::span<const Flag> launch_flags();
const Flag* find_launch_flag(std::string_view name);

// Moves the flags before the program or command into `flags`, and returns all from there on.
// Takes unique prefixes, as torchrun does, and refuses unknown flags.
Arguments take_leading_flags(const Arguments& arguments, Settings& flags);

// Moves launch flags from anywhere in a command's arguments into `flags`, and returns the rest in
// order. Takes exact long names only, and leaves --gradient_accumulation_steps and --help.
Arguments take_launch_flags(const Arguments& arguments, Settings& flags);

// The arguments of a program that look like misplaced launch flags.
Arguments find_misplaced_flags(const Arguments& program_arguments);

std::string launch_flags_help();

}  // namespace xlaunch
