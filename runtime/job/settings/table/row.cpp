#include "runtime/job/settings/table/row.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {
namespace {

template <class Target>
Field whole_number(Target& target, int64_t least, int64_t most) {
  return {Field::Kind::integer, "N",
          most < field::largest_count ? fmt::format("a whole number from {} to {}", least, most)
                                      : fmt::format("a whole number of at least {}", least),
          [&target, least, most](std::string_view text) {
            const int64_t value = parse_integer(text).value_or(least - 1);
            target = value;
            return value >= least && value <= most;
          }};
}

}  // namespace

SettingRow option(std::string_view name, std::string_view placeholder, std::string_view help) {
  const Field::Kind kind = placeholder.empty() ? Field::Kind::toggle : Field::Kind::text;
  return {.names = {name}, .field = {kind, std::string(placeholder)}, .help = help};
}

std::string with_underscores(std::string_view name) {
  std::string result(name);
  std::ranges::replace(result, '-', '_');
  return result;
}

const SettingRow* find_row(std::span<const SettingRow> rows, std::string_view name) {
  const std::string wanted = with_underscores(name);
  const auto found = std::ranges::find_if(
      rows, [&](const SettingRow& row) { return std::ranges::count(row.names, wanted) > 0; });
  return found == rows.end() ? nullptr : &*found;
}

std::vector<std::string> list_items(std::string_view text) {
  std::vector<std::string> items;
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_array()) {
    for (const auto& item : json) {
      items.push_back(item.is_string()   ? item.get<std::string>()
                      : item.is_number() ? item.dump()
                                         : "");
    }
    return items;
  }
  std::string spaced(text);
  std::ranges::replace(spaced, ',', ' ');
  items = pieces<std::string>(spaced, ' ');
  std::erase(items, "");
  return items;
}

namespace field {

Field boolean() {
  return {Field::Kind::boolean, "", "true or false",
          [](std::string_view text) { return parse_boolean(text).has_value(); }};
}

Field boolean(bool& target) {
  return {Field::Kind::boolean, "", "true or false", [&target](std::string_view text) {
            const auto value = parse_boolean(text);
            target = value.value_or(false);
            return value.has_value();
          }};
}

Field boolean(std::optional<bool>& target) {
  return {Field::Kind::boolean, "", "true or false",
          [&target](std::string_view text) { return (target = parse_boolean(text)).has_value(); }};
}

Field integer(int64_t& target, int64_t least, int64_t most) {
  return whole_number(target, least, most);
}

Field integer(std::optional<int64_t>& target, int64_t least, int64_t most) {
  return whole_number(target, least, most);
}

Field real(double& target, Range range) {
  std::string expected = "a number";
  if (std::isfinite(range.from)) expected += fmt::format(" of at least {}", range.from);
  if (std::isfinite(range.below)) expected += fmt::format(" and below {}", range.below);
  return {Field::Kind::real, "X", expected, [&target, range](std::string_view text) {
            const auto value = parse_real(text);
            target = value.value_or(0);
            return value && *value >= range.from && *value < range.below;
          }};
}

Field text(std::string& target, std::string placeholder) {
  return {Field::Kind::text, std::move(placeholder), "text that is not empty",
          [&target](std::string_view text) {
            target = text;
            return !text.empty();
          }};
}

Field mapping(std::map<std::string, std::string>& target) {
  return {Field::Kind::mapping, "JSON", R"(a flat JSON object such as {"min_lr": 1e-6})",
          [&target](std::string_view text) {
            Json json;
            try {
              json = parse_json(text, "");
            } catch (const Refusal&) {
              return false;
            }
            if (!json.is_object()) return false;
            for (const auto& [key, value] : json.items()) {
              if (value.is_structured()) return false;
              if (value.is_null()) continue;
              target[key] = value.is_string() ? value.get<std::string>() : value.dump();
            }
            return true;
          }};
}

Field one_of(std::vector<std::string_view> names, std::function<void(size_t)> choose) {
  Field field{Field::Kind::text, fmt::format("{}", fmt::join(names, "|")),
              fmt::format("one of {}", fmt::join(names, ", "))};
  field.store = [names = std::move(names), choose = std::move(choose)](std::string_view text) {
    const std::string word = to_lower(trim(text));
    const auto found =
        std::ranges::find_if(names, [&](std::string_view name) { return to_lower(name) == word; });
    if (found != names.end()) choose(found - names.begin());
    return found != names.end();
  };
  return field;
}

}  // namespace field

}  // namespace xlaunch
