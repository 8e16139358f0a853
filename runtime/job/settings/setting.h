#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/seconds.h"

// A value with its source, the conversions of its text, and the one rule of precedence.
namespace xlaunch {

// The words of a command line.
using Arguments = std::vector<std::string>;

// A value as text, and where it was given. The conversions refuse a bad value with its source.
struct Setting {
  // Later ones win. A tool_file is DeepSpeed's, FSDP's or PEFT's JSON.
  enum class Origin { tool_default, accelerate_file, tool_file, recipe, variable, flag };

  std::string value;
  // "--num_processes", "PET_NNODES", "config.yaml:7: num_processes" or, of a recipe, "job.yaml:4".
  std::string source;
  Origin origin = Origin::flag;
  // What the user wrote, if `value` is a translation of it: "--zero_stage=3" for "zero3".
  std::string written;

  int to_int(int lowest, int highest) const;
  bool to_bool() const;
  Seconds to_seconds() const;
  // The choice that the value names, in any letter case.
  std::string to_choice(std::initializer_list<std::string_view> choices) const;

  // The same source with another value. Messages still quote the value that was written.
  Setting translated(std::string ours) const { return {std::move(ours), source, origin, quoted()}; }
  // A copy whose source names the key too, which a recipe's does not.
  Setting with_key(std::string_view name) const;
  // "--num_processes=3"
  std::string quoted() const;
  // Refuses as "--num_processes=3 `complaint`".
  [[noreturn]] void reject(std::string_view complaint) const;
};

// By name, with underscores.
using Settings = std::map<std::string, Setting, std::less<>>;

const Setting* find_setting(const Settings& settings, std::string_view name);
bool is_switched_on(const Settings& settings, std::string_view name);

// Gives `name` the offered value, unless a stronger origin has given it one. Of equal origins the
// later wins. Announces an override unless `quiet`, and returns whether the value is now in force.
bool merge_setting(Settings& settings, std::string_view name, Setting offer, bool quiet);
void announce_override(const Setting& stronger, const Setting& weaker);

std::optional<bool> parse_boolean(std::string_view text);
// Takes "1_000", "1e3" and "8.0" too, as YAML files hold them.
std::optional<int64_t> parse_integer(std::string_view text);
// Only finite numbers.
std::optional<double> parse_real(std::string_view text);
// Whether two texts are the same number, truth value or word.
bool mean_the_same(std::string_view first, std::string_view second);
// The trimmed pieces between separators, without empty ones.
std::vector<std::string> split_list(std::string_view text, char separator = ',');

// For an environment variable that turns a feature off. Refuses a value that is no boolean.
bool is_left_on(const char* variable);

// As read_text, but lines may also end in a carriage return alone.
std::string read_settings_file(const std::filesystem::path& path, size_t limit_bytes);

}  // namespace xlaunch
