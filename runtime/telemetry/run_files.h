#pragma once

namespace xlaunch {

// In the output folder; docs/formats.md describes them.
inline constexpr const char* trace_file = "trace.json";

}  // namespace xlaunch
