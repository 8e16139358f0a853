#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "runtime/text/value.h"

namespace xlaunch {

// Parses text that begins at `first_line` of `file`, in time linear in its size. Of two equal keys
// the later wins. NaN, which Python writes for an empty cell, reads as null, and a whole number
// beyond 64 bits as a decimal.
Value parse_json_value(std::string_view text, std::string_view file, int64_t first_line = 1);

// Refuses anything but one JSON object.
Value read_json_value(const std::filesystem::path& path);

}  // namespace xlaunch
