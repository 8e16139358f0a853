#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "runtime/job/settings/setting.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// A key of a section that accelerate passes over is kept, by this prefix and "SECTION.KEY". Its
// value is the remedy if it is a mistake, and else empty. `train` refuses a mistake. A script is
// started all the same, as accelerate would start it.
inline constexpr std::string_view unread_key_prefix = "unread ";

// Where `accelerate config` saves its answers.
std::filesystem::path default_accelerate_file();

// Reads a file of any age as settings under the names of `flags`. `distributed_type` becomes the
// switch of its mode, and stays too if it is a MULTI_ one; "deepspeed_config" lists the keys of
// that section.
Settings read_accelerate_file(const std::filesystem::path& path, std::span<const SettingRow> flags);

}  // namespace xlaunch
