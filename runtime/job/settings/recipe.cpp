// Reads and writes a recipe: a YAML mapping of setting names to values.

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "env/base/error.h"
#include "runtime/job/settings/given_settings.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {

namespace {

constexpr size_t recipe_limit_bytes = 64 << 10;
constexpr size_t recipe_limit_keys = 500;
constexpr std::string_view recipe_version = "1";

// Turns a key's value into text. Depth and size are counted as aliases expand, so that they cannot
// multiply a small file into a large one.
class ValueReader {
 public:
  ValueReader(const std::string& place, const std::string& key) : place_(place), key_(key) {}

  std::string text_of(const YAML::Node& node, bool is_foreign) {
    if (node.IsScalar()) return node.Scalar();
    const bool nests = is_foreign || key_ == "deepspeed" || key_.ends_with("_config") ||
                       key_.ends_with("datasets");
    return convert(node, nests ? 6 : 1).dump(-1, ' ', false, Json::error_handler_t::replace);
  }

 private:
  Json convert(const YAML::Node& node, int levels_left) {
    bytes_ += 1 + (node.IsScalar() ? node.Scalar().size() : 0);
    if (bytes_ > recipe_limit_bytes) {
      refuse("{}: {} is longer than 64 KiB; shorten it", place_, key_);
    }
    if (node.IsNull()) return nullptr;
    if (node.IsScalar()) return node.Scalar();
    if (levels_left == 0) refuse("{}: {} is nested too deeply; give it plain values", place_, key_);
    Json json = node.IsMap() ? Json::object() : Json::array();
    for (const auto& item : node) {
      if (!node.IsMap()) {
        json.push_back(convert(item, levels_left - 1));
      } else if (const Json name = convert(item.first, 0); name.is_string()) {
        json[name.get<std::string>()] = convert(item.second, levels_left - 1);
      }
    }
    return json;
  }

  const std::string& place_;
  const std::string& key_;
  size_t bytes_ = 0;
};

YAML::Node parse_mapping(const std::filesystem::path& path) {
  std::vector<YAML::Node> documents;
  const std::string text = read_settings_file(path, recipe_limit_bytes);
  try {
    documents = YAML::LoadAll(text);
  } catch (const YAML::Exception& error) {
    // The parser's own message would point at a line that looks right.
    if (const size_t at = text.find("\u00a0"); at != std::string::npos) {
      refuse("{}:{}: broken YAML, with a no-break space as web pages have; retype it as a space",
             path.string(), 1 + std::ranges::count(text.substr(0, at), '\n'));
    }
    refuse("{}:{}:{}: broken YAML ({}); correct the file there", path.string(), error.mark.line + 1,
           error.mark.column + 1, error.msg);
  }
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  if (documents.size() != 1 || !documents.front().IsMap()) {
    refuse("{}: is not a recipe; write one YAML document of `setting: value` lines", path.string());
  }
  return documents.front();
}

void emit_value(YAML::Emitter& out, const Json& value) {
  if (value.is_null()) {
    out << YAML::Null;
  } else if (!value.is_structured()) {
    out << (value.is_string() ? value.get<std::string>() : value.dump());
  } else {
    out << (value.is_object() ? YAML::BeginMap : YAML::BeginSeq);
    for (const auto& [key, item] : value.items()) {
      if (value.is_object()) out << key;
      emit_value(out, item);
    }
    out << (value.is_object() ? YAML::EndMap : YAML::EndSeq);
  }
}

}  // namespace

std::string write_recipe(const JobSettings& settings) {
  Json recipe{{"recipe_version", recipe_version}};
  for (const SettingGroup& group : training_rows()) {
    for (const SettingRow& row : group.settings) {
      const Setting* setting = settings.find(row.name());
      if (setting == nullptr) continue;
      const Json parsed = Json::parse(setting->value, nullptr, /*allow_exceptions=*/false);
      recipe[row.name()] = parsed.is_structured() ? parsed : Json(setting->value);
    }
  }
  YAML::Emitter out;
  emit_value(out, recipe);
  return fmt::format("{}\n", out.c_str());
}

std::vector<Given> read_recipe(const std::filesystem::path& path) {
  const YAML::Node mapping = parse_mapping(path);
  std::vector<Given> names;
  for (const auto& item : mapping) names.push_back({item.first.Scalar()});
  const bool is_foreign = is_foreign_recipe(names);

  std::vector<Given> keys;
  std::set<std::string> seen;
  for (const auto& item : mapping) {
    const std::string place = fmt::format("{}:{}", path.string(), item.first.Mark().line + 1);
    const std::string& key = item.first.Scalar();
    if (!seen.insert(key).second && !is_foreign) {
      refuse("{}: {} is given twice; keep one", place, key);
    }
    if (keys.size() >= recipe_limit_keys) {
      refuse("{}: has more than {} keys; check that it is the right file", path.string(),
             recipe_limit_keys);
    }
    const bool is_read = is_foreign || key == "recipe_version" || is_known_setting(key);
    const std::string text =
        is_read ? ValueReader(place, key).text_of(item.second, is_foreign) : "";
    keys.push_back({key, {text, place, Setting::Origin::recipe}, item.second.IsNull()});
    if (key == "recipe_version" && text != recipe_version) {
      refuse("{}: recipe_version {:?} is not {}; upgrade xlaunch", place, text, recipe_version);
    }
  }
  return keys;
}

}  // namespace xlaunch
