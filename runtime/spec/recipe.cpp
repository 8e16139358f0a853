// Reads a recipe: a YAML mapping of setting names to values.

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>
#include <set>

#include "env/error.h"
#include "env/text.h"
#include "runtime/spec/settings.h"

namespace xlaunch {

namespace {

constexpr size_t recipe_limit_bytes = 64 << 10;
constexpr std::string_view recipe_version = "1";

// Values nest one level at most, so aliases cannot multiply a small file into a large one.
std::string text_of(const YAML::Node& node, const std::string& place, const std::string& key) {
  if (node.IsScalar()) return node.Scalar();
  size_t bytes = 0;
  const auto scalar = [&](const YAML::Node& item) {
    if (!item.IsScalar()) refuse("{}: {} is nested too deeply; give it plain values", place, key);
    bytes += item.Scalar().size();
    if (bytes > recipe_limit_bytes) refuse("{}: {} is longer than 64 KiB; shorten it", place, key);
    return item.Scalar();
  };
  Json json = node.IsMap() ? Json::object() : Json::array();
  for (const auto& item : node) {
    if (!node.IsMap()) {
      json.push_back(scalar(item));
    } else if (!item.second.IsNull()) {
      json[scalar(item.first)] = scalar(item.second);
    }
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

YAML::Node parse_mapping(const std::filesystem::path& path) {
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(read_text(path, recipe_limit_bytes));
  } catch (const YAML::Exception& error) {
    refuse("{}:{}:{}: broken YAML ({}); correct the file there", path.string(), error.mark.line + 1,
           error.mark.column + 1, error.msg);
  }
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  if (documents.size() != 1 || !documents.front().IsMap()) {
    refuse("{}: is not a recipe; write one YAML document of `setting: value` lines", path.string());
  }
  return documents.front();
}

}  // namespace

void JobSettings::read_recipe(const std::filesystem::path& path) {
  std::set<std::string> seen;
  for (const auto& item : parse_mapping(path)) {
    const std::string place = fmt::format("{}:{}", path.string(), item.first.Mark().line + 1);
    const std::string& key = item.first.Scalar();
    if (!seen.insert(key).second) refuse("{}: {} is given twice; keep one", place, key);
    if (item.second.IsNull()) continue;
    const std::string text = text_of(item.second, place, key);
    if (key != "recipe_version") {
      set(key, {text, place});
    } else if (text != recipe_version) {
      refuse("{}: recipe_version {:?} is not {}; upgrade xlaunch", place, text, recipe_version);
    }
  }
}

}  // namespace xlaunch
