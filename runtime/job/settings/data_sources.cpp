#include "runtime/job/settings/data_sources.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {
namespace {

constexpr size_t most_sources = 1000;
constexpr double greatest_weight = 1000;

std::string plain_text(const Json& value) {
  if (value.is_structured()) refuse("must be one value, not a list or a mapping");
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::vector<std::string> plain_texts(const Json& value) {
  if (!value.is_array()) return {plain_text(value)};
  std::vector<std::string> texts;
  for (const Json& item : value) texts.push_back(plain_text(item));
  return texts;
}

std::map<std::string, std::string> texts_by_name(const Json& value) {
  if (!value.is_object()) refuse("must be a mapping of names to values");
  std::map<std::string, std::string> texts;
  for (const auto& [name, item] : value.items()) texts[name] = plain_text(item);
  return texts;
}

int64_t row_count_in(const Json& value) {
  const auto count = parse_integer(plain_text(value));
  if (!count || *count < 1) refuse("is {:.40}; use a whole number of at least 1", value.dump());
  return *count;
}

double weight_in(const Json& value) {
  const double weight = parse_real(plain_text(value)).value_or(0);
  if (weight <= 0 || weight > greatest_weight) {
    refuse("is {:.40}; use a number above 0, up to {}", value.dump(), greatest_weight);
  }
  return weight;
}

void read_source_columns(const Json& value, RowShape& shape) {
  if (value.is_object()) {
    for (const auto& [name, parts] : value.items()) shape.columns[name] = plain_texts(parts);
  } else {
    for (const std::string& name : plain_texts(value)) shape.columns[name] = {name};
  }
  for (const auto& [name, parts] : shape.columns) {
    if (parts.empty()) refuse("makes {:?} of no column; name one", name);
  }
}

InstructionStyle style_in(const Json& value) {
  const std::string word = plain_text(value);
  if (word == "alpaca") return InstructionStyle::alpaca;
  if (word == "lines") return InstructionStyle::lines;
  if (word != "paragraphs") refuse("is {:?}; use paragraphs, lines or alpaca", word);
  return InstructionStyle::paragraphs;
}

using ReadSourceKey = void (*)(const Json&, DataSource&);

const std::map<std::string, ReadSourceKey>& source_keys() {
  using S = DataSource;
  static const std::map<std::string, ReadSourceKey> keys{
      {"path", [](const Json& v, S& s) { s.path = plain_text(v); }},
      {"name", [](const Json& v, S& s) { s.config = plain_text(v); }},
      {"revision", [](const Json& v, S& s) { s.revision = plain_text(v); }},
      {"split", [](const Json& v, S& s) { s.rows.slice = take_slice(s.split = plain_text(v)); }},
      {"data_files", [](const Json& v, S& s) { s.data_files = plain_texts(v); }},
      {"dataset_info", [](const Json& v, S& s) { s.catalogue = plain_text(v); }},
      {"label", [](const Json& v, S& s) { s.label = plain_text(v); }},
      {"weight", [](const Json& v, S& s) { s.rows.weight = weight_in(v); }},
      {"max_rows", [](const Json& v, S& s) { s.rows.most = row_count_in(v); }},
      {"rows", [](const Json& v, S& s) { s.rows.total = row_count_in(v); }},
      {"columns", [](const Json& v, S& s) { read_source_columns(v, s.rows.shape); }},
      {"message_fields",
       [](const Json& v, S& s) { s.rows.shape.message_fields = texts_by_name(v); }},
      {"roles", [](const Json& v, S& s) { s.rows.shape.roles = texts_by_name(v); }},
      {"column_templates", [](const Json& v, S& s) { s.column_templates = texts_by_name(v); }},
      {"dataset_text_field", [](const Json& v, S& s) { s.text_column = plain_text(v); }},
      {"ignore_columns", [](const Json& v, S& s) { s.ignored_columns = plain_texts(v); }},
      {"instruction_style", [](const Json& v, S& s) { s.instruction_style = style_in(v); }}};
  return keys;
}

[[noreturn]] void refuse_source_key(const std::string& key) {
  std::vector<std::string> known;
  for (const auto& entry : source_keys()) known.push_back(entry.first);
  const auto near = closest_word(key, known);
  refuse("has the unknown key {:?}; {}", key,
         near ? fmt::format("did you mean {}?", *near) : "docs/mixing.md lists the keys");
}

DataSource parse_source(const Json& entry) {
  DataSource source;
  const Json keys = entry.is_object() ? entry : Json{{"path", entry}};
  for (const auto& [key, value] : keys.items()) {
    const auto found = source_keys().find(key);
    if (found == source_keys().end()) refuse_source_key(key);
    try {
      if (!value.is_null()) found->second(value, source);
    } catch (const Refusal& cause) {
      refuse("has a bad {}, which {}", key, cause.what());
    }
  }
  if (source.path.empty()) refuse("has no path; name a file, a folder or a Hub data set");
  source.has_weight = !keys.value("weight", Json()).is_null();
  if (source.rows.total && source.rows.weight != 1) refuse("has both rows and weight; keep one");
  if (!source.text_column.empty() && !source.column_templates.empty()) {
    refuse("has both dataset_text_field and column_templates; keep one");
  }
  return source;
}

// One path may hold spaces or commas too, so such text is a list only if it is not a path, and its
// first piece is.
std::optional<std::vector<std::string>> several_paths_in(const std::string& text) {
  if (is_there(text)) return std::nullopt;
  std::vector<std::string> paths = list_items(text);
  const bool is_json = text.starts_with("[\"") && Json::accept(text);
  if (!is_json && (paths.size() < 2 || !is_there(paths.front()))) return std::nullopt;
  return paths;
}

// The first of these settings that a flag has given.
std::optional<Setting> flag_among(const JobSettings& settings, std::string_view names) {
  for (const std::string_view name : pieces(names, ' ')) {
    const Setting* setting = settings.find(name);
    if (setting != nullptr && setting->origin == Setting::Origin::flag) return *setting;
  }
  return std::nullopt;
}

// Whether there was any to displace.
bool displace_by(const Setting& flag, JobSettings& settings, std::string_view names) {
  bool has_displaced = false;
  for (const std::string_view name : pieces(names, ' ')) {
    const Setting* held = settings.find(name);
    if (held == nullptr || held->origin == Setting::Origin::flag) continue;
    announce_override(flag, held->with_key(name));
    settings.take(name);
    has_displaced = true;
  }
  return has_displaced;
}

}  // namespace

// As in the datasets library, a percentage goes to the nearest row, and a tie to the even one.
int64_t RowSlice::Bound::row_among(int64_t rows) const {
  const int64_t row =
      is_percent ? std::llrint(static_cast<double>(value) * static_cast<double>(rows) / 100)
                 : value;
  return std::clamp<int64_t>(row < 0 ? rows + row : row, 0, rows);
}

RowSlice take_slice(std::string& split) {
  const size_t open = split.find('[');
  if (open == std::string::npos) return {};
  const std::string written = split;
  const auto malformed = [&] {
    refuse("is {:?}; write one split with one slice, such as train[:100] or train[10%:20%]",
           written);
  };
  const size_t colon = written.find(':', open);
  if (colon == std::string::npos || !written.ends_with(']') || written.find('+') < open) {
    malformed();
  }
  const auto bound = [&](size_t begin, size_t end) -> std::optional<RowSlice::Bound> {
    std::string_view text = trim(std::string_view(written).substr(begin, end - begin));
    if (text.empty()) return std::nullopt;
    const bool is_percent = text.ends_with('%');
    text.remove_suffix(is_percent ? 1 : 0);
    const auto value = parse_integer(text);
    if (!value || (is_percent && std::abs(*value) > 100)) malformed();
    return RowSlice::Bound{value.value(), is_percent};
  };
  split.resize(open);
  return {bound(open + 1, colon), bound(colon + 1, written.size() - 1)};
}

DataSpec DataSource::applied_to(DataSpec spec) const {
  if (!column_templates.empty() || !text_column.empty()) {
    spec.column_templates = column_templates;
    spec.text_column = text_column;
  }
  std::ranges::copy(ignored_columns, std::back_inserter(spec.ignored_columns));
  spec.instruction_style = instruction_style.value_or(spec.instruction_style);
  return spec;
}

std::vector<DataSource> parse_sources(std::string_view text) {
  if (text.empty()) return {};
  const Json entries = trim(text).starts_with('[') ? parse_json(text, "the list") : Json();
  if (!entries.is_array() || entries.empty() || entries.size() > most_sources) {
    refuse(R"(must list 1 to {} sources, as in [{{"path": "a.jsonl", "weight": 2}}, "b.jsonl"])",
           most_sources);
  }
  std::vector<DataSource> sources;
  for (const Json& entry : entries) {
    try {
      sources.push_back(parse_source(entry));
    } catch (const Refusal& cause) {
      refuse("entry {} {}", sources.size() + 1, cause.what());
    }
  }
  return sources;
}

void settle_data_settings(JobSettings& settings) {
  constexpr std::string_view held_out =
      "eval_data_path eval_datasets eval_fraction test_split_size";
  if (const auto flag = flag_among(settings, held_out)) displace_by(*flag, settings, held_out);
  constexpr std::string_view rows = "data_path dataset_name datasets";
  if (const auto flag = flag_among(settings, rows); flag && displace_by(*flag, settings, rows)) {
    displace_by(*flag, settings,
                "dataset_config dataset_revision dataset_train_split dataset_test_split "
                "eval_datasets");
    // A number of rows was meant for the recipe's data. A share suits any.
    const Setting* size = settings.find("test_split_size");
    if (size != nullptr && parse_real(size->value) >= 1) {
      displace_by(*flag, settings, "test_split_size");
    }
    const auto has = [&](std::string_view name) { return settings.has(name); };
    if (std::ranges::none_of(pieces(held_out, ' '), has) && !has("dataset_name")) {
      displace_by(*flag, settings, "do_eval eval_strategy eval_steps");
    }
  }
  for (const auto& [one, many] :
       {std::pair{"data_path", "datasets"}, {"eval_data_path", "eval_datasets"}}) {
    const Setting* path = settings.find(one);
    if (path == nullptr || settings.has(many)) continue;
    if (const auto paths = several_paths_in(path->value)) {
      settings.set(many, settings.take(one).value().translated(Json(*paths).dump()));
    }
  }
}

}  // namespace xlaunch
