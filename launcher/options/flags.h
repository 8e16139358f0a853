#pragma once

#include "runtime/job/settings/setting.h"

namespace xlaunch {

// Moves the flags before the program or command into `flags`, and returns all from there on.
// Takes unique prefixes, as torchrun does, and refuses unknown flags.
Arguments take_leading_flags(const Arguments& arguments, Settings& flags);

// Moves launch flags from anywhere in a command's arguments into `flags`, and returns the rest in
// order. Takes exact long names only, and leaves --help and the training settings. Layout
// flags that are in `flags` already go the other way.
Arguments take_launch_flags(const Arguments& arguments, Settings& flags);

// The arguments of a program that look like misplaced launch flags.
Arguments find_misplaced_flags(const Arguments& program_arguments);

// Whether this launch flag is `train`'s own setting when it stands after that word.
bool is_also_training_setting(std::string_view name);
// Removes the flags that lay out a model, such as --strategy, and returns them.
Settings take_layout_flags(Settings& flags);

}  // namespace xlaunch
