#include "runtime/text/json_value.h"

#include <simdjson.h>

#include <algorithm>
#include <unordered_map>

#include "env/base/error.h"
#include "env/base/json.h"
#include "env/base/text.h"

namespace xlaunch {
namespace {

namespace dom = simdjson::dom;

constexpr size_t file_limit_bytes = size_t{256} << 20;

Value convert(dom::element element);

Value convert_object(dom::object object) {
  constexpr size_t few_keys = 16;
  const bool indexed = object.size() > few_keys;
  std::unordered_map<std::string_view, size_t> places;
  if (indexed) places.reserve(object.size());

  Value::Dict entries;
  entries.reserve(object.size());
  for (const dom::key_value_pair field : object) {
    const auto is_same = [&](const auto& entry) { return entry.first.as_string() == field.key; };
    const size_t place = indexed ? places.try_emplace(field.key, entries.size()).first->second
                                 : std::ranges::find_if(entries, is_same) - entries.begin();
    if (place == entries.size()) {
      entries.emplace_back(Value::string(std::string(field.key)), Value());
    }
    entries[place].second = convert(field.value);
  }
  return Value::dict(std::move(entries));
}

Value convert(dom::element element) {
  if (dom::object object; element.get(object) == simdjson::SUCCESS) return convert_object(object);
  if (dom::array array; element.get(array) == simdjson::SUCCESS) {
    Value::List items;
    items.reserve(array.size());
    for (const dom::element item : array) items.push_back(convert(item));
    return Value::list(std::move(items));
  }
  if (element.is_string()) return Value::string(std::string(element.get_string().value_unsafe()));
  if (element.is_int64()) return Value::integer(element.get_int64().value_unsafe());
  if (element.is_number()) return Value::real(element.get_double().value_unsafe());
  if (element.is_bool()) return Value::boolean(element.get_bool().value_unsafe());
  return Value::none();
}

// Rewrites what Python writes and simdjson rejects: NaN, and whole numbers beyond 64 bits.
std::string without_pythonisms(std::string_view text) {
  constexpr size_t safe_digits = 18;
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    const std::string_view number =
        in_string ? "" : text.substr(0, text.find_first_not_of("0123456789.eE+-"));
    const bool is_nan = !in_string && text.starts_with("NaN");
    const size_t length = is_nan ? 3 : text[0] == '\\' ? 2 : std::max<size_t>(number.size(), 1);
    result += is_nan ? "null" : text.substr(0, length);
    if (number.size() > safe_digits && number.find_first_of(".eE") == number.npos) result += ".0";
    if (text[0] == '"') in_string = !in_string;
    text.remove_prefix(std::min(length, text.size()));
  }
  return result;
}

[[noreturn]] void refuse_broken(std::string_view text, std::string_view file, int64_t first_line,
                                simdjson::error_code error) {
  require_utf8(text, file, first_line);
  if (error == simdjson::DEPTH_ERROR) {
    refuse("{}:{}: JSON nested deeper than the limit of {}; flatten it", file, first_line,
           json_depth_limit);
  }
  check_json_syntax(text, file, first_line);
  refuse("{}:{}: broken JSON ({}); correct the file there", file, first_line,
         simdjson::error_message(error));
}

}  // namespace

Value parse_json_value(std::string_view text, std::string_view file, int64_t first_line) {
  thread_local dom::parser parser;
  if (parser.max_depth() != json_depth_limit && parser.allocate(0, json_depth_limit)) {
    throw std::bad_alloc();
  }
  dom::element element;
  if (parser.parse(text.data(), text.size()).get(element) != simdjson::SUCCESS) {
    const std::string repaired = without_pythonisms(text);
    const auto error = parser.parse(repaired.data(), repaired.size()).get(element);
    if (error == simdjson::MEMALLOC) throw std::bad_alloc();
    if (error) refuse_broken(repaired, file, first_line, error);
  }
  return convert(element);
}

Value read_json_value(const std::filesystem::path& path) {
  Value value = parse_json_value(read_text(path, file_limit_bytes), path.string());
  if (!value.is(Value::Type::dict)) {
    refuse("{}: holds {} where a JSON object is needed; check that it is the right file",
           path.string(), describe_type(value));
  }
  return value;
}

}  // namespace xlaunch
