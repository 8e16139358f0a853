#pragma once

#include <filesystem>
#include <string_view>

#include "launcher/options/flags.h"

namespace xlaunch {

// Refuses a place for results that lies in the copy of a working directory which Ray makes for a
// job and later deletes, or that is relative to a folder which the node lacks. `setting` names the
// flag or the operand.
void require_lasting(const std::filesystem::path& path, std::string_view setting);

// The same for the --output_dir among a program's arguments, which is where transformers saves.
void require_lasting_output(const Arguments& arguments);

}  // namespace xlaunch
