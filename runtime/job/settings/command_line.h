#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/job/settings/setting.h"
#include "runtime/job/settings/table/row.h"

// Parses command lines and writes their help, from rows. Only this file's source includes CLI11.
namespace xlaunch {

struct CommandLine {
  struct Flag {
    const SettingRow* row;
    // Its source is the flag as written. A list's words are joined by spaces.
    Setting setting;
  };

  std::vector<Flag> flags;
  // All other words, untouched and in order: operands, unknown flags, and all from `--` on.
  Arguments rest;
};

// The row for a flag such as "--num-processes" or "-m", or null to leave it among the rest.
using FindRow = std::function<const SettingRow*(const std::string& flag)>;

enum class Parse { all_words, leading_flags };

// Refuses a flag that lacks its value, or whose row has a refusal.
CommandLine parse_flags(const Arguments& arguments, const FindRow& find,
                        Parse extent = Parse::all_words);
// The same for the exact long names of `rows`.
CommandLine parse_flags(const Arguments& arguments, std::span<const SettingRow> rows);

// The flag without its value: "--tee" of "--tee=3", and "-t" of "-t3".
std::string flag_in(std::string_view word);
// "rdzv_id" of "--rdzv-id=a". Empty for any word but a long flag.
std::string long_name_in(std::string_view word);
// Such a word is never taken for the value of a switch or a list before it.
bool looks_like_recipe(std::string_view word);

// A section of a command's help. Rows that have no help are left out.
std::string describe_flags(std::string_view title, std::span<const SettingRow> rows);

}  // namespace xlaunch
