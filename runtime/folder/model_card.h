#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/telemetry/run_files.h"

namespace xlaunch {

// Writes the README.md of the model in `folder`, which came from `saved`: a run's folder or a
// checkpoint. `remark` says what an export has done to it. It names no local folder. A README.md of
// the user's own stays, and a failure is only announced.
void write_model_card(const std::filesystem::path& saved, const std::filesystem::path& folder,
                      std::string_view remark = "");

}  // namespace xlaunch
