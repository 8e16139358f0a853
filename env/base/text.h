#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

// Reads UTF-8, or UTF-16 as Windows saves it, and returns UTF-8 without a byte-order mark.
// Refuses any other encoding, naming the line.
std::string read_text(const std::filesystem::path& path, size_t limit_bytes);

// The same for bytes that were read already; `path` is for errors.
std::string decode_text(std::string text, const std::filesystem::path& path);

// The offset of the first byte that is not part of valid UTF-8, if there is one.
std::optional<size_t> find_invalid_utf8(std::string_view text);

void append_utf8(std::string& text, char32_t code_point);

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);

// The candidate that `word` most likely misspells, if any is close.
std::optional<std::string> closest_word(std::string_view word,
                                        const std::vector<std::string>& candidates);

// "1.5 GiB"
std::string format_bytes(double bytes);
// "0.4 s", "42 s", "3 min 05 s", "2 h 10 min"
std::string format_duration(std::chrono::duration<double> duration);

// Empty if the variable is unset or blank.
std::optional<std::string> get_variable(const char* name);

}  // namespace xlaunch
