#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace xlaunch {

std::string host_name();

// Whether the CPU multiplies bf16 natively, and so faster than fp32.
bool cpu_has_bf16();

// What this process and its siblings could still allocate, within their control group's limit.
int64_t available_memory_bytes();

// The memory that this process has resident, and the most that it has had.
int64_t resident_memory_bytes();
int64_t peak_memory_bytes();

// What `ulimit -f` allows, or more than any disk holds.
int64_t largest_file_bytes();

double seconds_since_epoch();

// The number after `label` at the start of a line of a file under /proc or /sys.
std::optional<int64_t> read_counter(const std::filesystem::path& file, std::string_view label);

}  // namespace xlaunch
