#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/seconds.h"
#include "env/process/spawn.h"

namespace xlaunch {

// A launch setting as the user wrote it. The conversions refuse a bad value with its source.
struct Setting {
  // Later ones win.
  enum class Origin { file, variable, flag };

  std::string value;
  // "--num_processes", "PET_NNODES" or "config.yaml:7: num_processes".
  std::string source;
  Origin origin = Origin::flag;

  int to_int(int lowest, int highest) const;
  bool to_bool() const;
  Seconds to_seconds() const;
  // The choice that the value names, in any letter case.
  std::string to_choice(std::initializer_list<std::string_view> choices) const;
  // "--num_processes=3"
  std::string quoted() const;
  // Refuses as "--num_processes=3 `complaint`".
  [[noreturn]] void reject(std::string_view complaint) const;
};

// By the name of the flag, with underscores.
using Settings = std::map<std::string, Setting, std::less<>>;

const Setting* find_setting(const Settings& settings, std::string_view name);
bool is_switched_on(const Settings& settings, std::string_view name);

// The trimmed pieces between separators, without empty ones.
std::vector<std::string> split_list(std::string_view text, char separator = ',');

}  // namespace xlaunch
