#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace xlaunch {

struct JobSpec;

// How a setting's text becomes a field of a JobSpec.
struct Field {
  enum class Kind { boolean, integer, real, text, list, mapping };
  Kind kind = Kind::text;
  std::string placeholder;  // for --help
  std::string expected;     // completes "use ..."
  // False for text that is not as expected.
  std::function<bool(std::string_view)> store;
};

// One row of the settings table, the only place that knows a setting's names, type and default.
struct SettingRow {
  std::vector<std::string_view> names;  // the current name, then older ones and other tools'
  Field field;
  std::string_view fallback;  // empty: the field stays unset
  std::string_view help;
};

struct SettingGroup {
  std::string_view title;
  std::vector<SettingRow> settings;
};

// The table, with its fields bound to `job`.
std::vector<SettingGroup> settings_table(JobSpec& job);
std::vector<SettingGroup> input_settings(JobSpec& job);

std::optional<bool> parse_boolean(std::string_view text);
// Takes "1e3" and "8.0" too, as YAML files hold them.
std::optional<int64_t> parse_integer(std::string_view text);
// Only finite numbers.
std::optional<double> parse_real(std::string_view text);

namespace field {

inline constexpr int64_t largest_count = int64_t{1} << 40;

struct Range {
  double from = 0;
  double below = std::numeric_limits<double>::infinity();
};

Field boolean(bool& target);
Field boolean(std::optional<bool>& target);
Field integer(int64_t& target, int64_t least, int64_t most = largest_count);
Field integer(std::optional<int64_t>& target, int64_t least, int64_t most = largest_count);
Field real(double& target, Range range = {});
Field text(std::string& target, std::string placeholder);
// A flat JSON object, or a mapping in a recipe.
Field mapping(std::map<std::string, std::string>& target);
// One of `names`, in any letter case; `choose` gets its index.
Field one_of(std::vector<std::string_view> names, std::function<void(size_t)> choose);

template <class T>
Field choice(T& target, const std::vector<std::pair<std::string_view, T>>& options) {
  std::vector<std::string_view> names;
  names.reserve(options.size());
  for (const auto& option : options) names.push_back(option.first);
  return one_of(std::move(names), [&target, options](size_t i) { target = options[i].second; });
}

}  // namespace field

}  // namespace xlaunch
