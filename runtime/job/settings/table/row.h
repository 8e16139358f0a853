#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// The rows that describe launch flags, training settings and each command's own options. Parsing,
// help, completion and docs/settings.md all come from them.
namespace xlaunch {

// What a setting takes and, for a training setting, how its text becomes a field of a JobSpec.
struct Field {
  // Both a toggle and a boolean may stand alone. A program's name or a path may follow a toggle, so
  // it takes the next word only if that is true or false. A boolean takes "1" or "None" as well.
  enum class Kind { toggle, boolean, integer, real, text, list, mapping };
  Kind kind = Kind::text;
  // Stands for the value in the help. It also tells completion what to offer: words in lower case
  // between | are choices, and FILE, FOLDER and PATH are paths.
  std::string placeholder;
  std::string expected;  // completes "use ..."
  // False for text that is not as expected. Only training settings have it.
  std::function<bool(std::string_view)> store;

  bool needs_value() const { return kind != Kind::boolean && !placeholder.empty(); }
};

// The only place that knows a setting's names, type and default.
struct SettingRow {
  // Whose flag it is. A command with only torchrun's does not read accelerate's default file.
  // One of `train` is a training setting, and a launch flag only before a script.
  enum class Peer { none, torchrun, accelerate, both, train };

  std::vector<std::string_view> names;  // the current name, then older ones and other tools'
  Field field;
  std::string_view fallback;  // empty: the field stays unset
  std::string_view help;      // empty for a flag that only passes through to accelerate
  char letter = 0;
  Peer peer = Peer::none;
  // The other peer's flag for the same setting.
  std::string_view same_as;
  // Why the flag is refused, and what to do instead.
  std::string_view refusal;

  std::string_view name() const { return names.front(); }
  std::string_view setting_name() const { return same_as.empty() ? name() : same_as; }
};

struct SettingGroup {
  std::string_view title;
  std::vector<SettingRow> settings;
};

// A row whose value is converted where it is used. Without a placeholder it is a toggle.
SettingRow option(std::string_view name, std::string_view placeholder, std::string_view help);

std::string with_underscores(std::string_view name);
// The row with this name, written with dashes or underscores; null if there is none.
const SettingRow* find_row(std::span<const SettingRow> rows, std::string_view name);

// The items of a list setting: those of a JSON list, or the words between spaces and commas. An
// item that is neither text nor a number is empty.
std::vector<std::string> list_items(std::string_view text);

namespace field {

inline constexpr int64_t largest_count = int64_t{1} << 40;

struct Range {
  double from = 0;
  double below = std::numeric_limits<double>::infinity();
};

// Only checks the text, for a setting that has no field of its own.
Field boolean();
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
