// Python's two kinds of format string, carried out by fmt, whose specifications derive from them.

#include <algorithm>

#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"

namespace xlaunch::jinja {
namespace {

constexpr std::string_view digits = "0123456789";

// Removes and returns the leading characters that are among `allowed`.
std::string_view take_while(std::string_view& text, std::string_view allowed) {
  const std::string_view run = text.substr(0, text.find_first_not_of(allowed));
  text.remove_prefix(run.size());
  return run;
}

std::string format_value(const Value& value, std::string_view spec) {
  if (spec.empty()) return to_text(value);
  for (std::string_view rest = spec; !rest.empty();) {
    rest.remove_prefix(std::min(rest.find_first_of(digits), rest.size()));
    if (take_while(rest, digits).size() > 6) error("the format {} is too wide", spec);
  }
  const std::string field = fmt::format("{{:{}}}", spec);
  const bool wants_real = std::string_view("eEfFgG").find(spec.back()) != npos;
  try {
    if (value.is(Type::string)) return fmt::format(fmt::runtime(field), value.as_string());
    if (value.is_whole() && !wants_real) {
      return fmt::format(fmt::runtime(field), value.as_integer());
    }
    return fmt::format(fmt::runtime(field), need_number(value));
  } catch (const fmt::format_error&) {
    error("the format {} is not supported for {}", spec, type_name(value));
  }
}

// Removes a conversion such as "-8.2f" from `format`, and applies it.
std::string convert(std::string_view& format, Value value) {
  const std::string_view flags = take_while(format, "-+ #0");
  const std::string_view size = take_while(format, ".0123456789");
  if (format.empty()) error("a format ends after its %");
  char type = format[0];
  format.remove_prefix(1);

  const auto has = [&](char flag) { return flags.find(flag) != npos; };
  const std::string_view align = has('-') ? "<" : ">";
  if (type == 's' || type == 'r') {
    const Value text = Value::string(type == 's' ? to_text(value) : to_repr(value));
    return format_value(text, fmt::format("{}{}", align, size));
  }
  if (std::string_view("dixXoeEfFgG").find(type) == npos) error("a format has an unknown % code");
  if (type == 'd' || type == 'i') {
    type = 'd';
    if (!value.is_whole()) value = Value::integer(truncate(need_number(value)));
  }
  const bool zeros = has('0') && !has('-');
  return format_value(
      value, fmt::format("{}{}{}{}{}{}", zeros ? "" : align, has('+') ? "+" : (has(' ') ? " " : ""),
                         has('#') ? "#" : "", zeros ? "0" : "", size, type));
}

// "0", "name.attribute", "name[key]", or nothing for the next argument.
Value field_value(Sandbox& sandbox, std::string_view field, const Arguments& arguments,
                  size_t& next_argument) {
  const auto take_key = [&] {
    const std::string_view key = field.substr(0, field.find_first_of(".[]"));
    field.remove_prefix(key.size());
    take_while(field, ".[]");
    return parse_whole(key, 10).value_or(Value::string(std::string(key)));
  };
  const Value first = take_key();
  const Value* found = nullptr;
  if (first.is_whole() || first.as_string().empty()) {
    const size_t index = first.is_whole() ? first.as_integer() : next_argument++;
    if (index < arguments.positional.size()) found = &arguments.positional[index];
  } else {
    for (const auto& [name, value] : arguments.keywords) {
      if (name == first.as_string()) found = &value;
    }
  }
  if (found == nullptr) error("a format lacks the argument for {{{}}}", to_text(first));
  Value value = *found;
  while (!field.empty()) value = get_item(sandbox, value, take_key());
  return value;
}

}  // namespace

std::string format_percent(std::string_view format, const Value& values) {
  const Value::List items =
      values.flavor() == Flavor::tuple ? values.as_list() : Value::List{values};
  size_t used = 0;
  std::string out;
  for (size_t at = 0; (at = format.find('%')) != npos;) {
    require_room(static_cast<double>(out.size()));
    out += format.substr(0, at);
    format.remove_prefix(at + 1);
    if (format.starts_with('%')) {
      out += '%';
      format.remove_prefix(1);
    } else if (const size_t close = format.starts_with('(') ? format.find(')') : npos;
               close != npos) {
      const Value* value = values.find(format.substr(1, close - 1));
      if (value == nullptr) error("a format lacks the value for %{}", format.substr(0, close + 1));
      format.remove_prefix(close + 1);
      out += convert(format, *value);
    } else {
      if (used == items.size()) error("a format has too few values");
      out += convert(format, items[used++]);
    }
  }
  if (used < items.size() && !values.is(Type::dict)) error("a format has too many values");
  return out.append(format);
}

std::string format_braces(Sandbox& sandbox, std::string_view format, const Arguments& arguments) {
  size_t next_argument = 0;
  std::string out;
  for (size_t at = 0; (at = format.find_first_of("{}")) != npos;) {
    require_room(static_cast<double>(out.size()));
    out += format.substr(0, at);
    format.remove_prefix(at);
    if (format.starts_with("{{") || format.starts_with("}}")) {
      out += format[0];
      format.remove_prefix(2);
      continue;
    }
    const size_t close = format.find('}');
    if (close == 0 || close == npos) error("a format has an unmatched brace");
    const std::string_view field = format.substr(1, close - 1);
    const std::string_view source = field.substr(0, field.find(':'));
    Value value =
        field_value(sandbox, source.substr(0, source.find('!')), arguments, next_argument);
    if (source.ends_with("!r")) value = Value::string(to_repr(value));
    if (source.ends_with("!s")) value = Value::string(to_text(value));
    out += format_value(value, field.substr(std::min(source.size() + 1, field.size())));
    format.remove_prefix(close + 1);
  }
  return out.append(format);
}

}  // namespace xlaunch::jinja
