// The methods of Python's str, list and dict that change nothing.

#include <algorithm>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"
#include "runtime/text/unicode.h"

namespace xlaunch::jinja {
namespace {

using C = const Call&;

std::string_view self(C call) {
  return call.subject.as_string();
}

Value text(std::string_view content) {
  return Value::string(std::string(content));
}

// The part between the optional arguments `start` and `end`.
Value window(C call) {
  if (call.arguments.positional.size() < 2) return call.subject;
  const auto bound = [&](size_t index) {
    return call[index].is_missing() ? Value::none() : call[index];
  };
  return get_slice(call.subject, bound(1), bound(2), Value::none());
}

template <Side From>
Value has_affix(C call) {
  const Value part = window(call);
  const auto matches = [&](const Value& affix) {
    return From == Side::left ? part.as_string().starts_with(need_string(affix))
                              : part.as_string().ends_with(need_string(affix));
  };
  return Value::boolean(call[0].flavor() == Flavor::tuple
                            ? std::ranges::any_of(call[0].as_list(), matches)
                            : matches(call[0]));
}

template <Side From>
Value remove_affix(C call) {
  if (!is_true(has_affix<From>(call))) return call.subject;
  const size_t size = need_string(call[0]).size();
  return text(self(call).substr(From == Side::left ? size : 0, self(call).size() - size));
}

template <Side From, bool Required>
Value find(C call) {
  const Value part = window(call);
  const std::string_view haystack = part.as_string();
  const std::string& wanted = need_string(call[0]);
  const size_t at = From == Side::left ? find_text(haystack, wanted) : haystack.rfind(wanted);
  if (at == npos && Required) error("the substring is not found");
  if (at == npos) return Value::integer(-1);
  const int64_t start = call.whole_or(1, 0);
  const int64_t length = length_of(call.subject);
  return Value::integer(std::clamp<int64_t>(start < 0 ? start + length : start, 0, length) +
                        static_cast<int64_t>(unicode::length(haystack.substr(0, at))));
}

Value count(C call) {
  const Value part = window(call);
  if (need_string(call[0]).empty()) return Value::integer(length_of(part) + 1);
  return Value::integer(std::ssize(split(part.as_string(), call[0], -1, Side::left)) - 1);
}

template <Side From>
Value partition(C call) {
  const std::string_view separator = need_string(call[0]);
  auto parts = split(self(call), call[0], 1, From);
  if (parts.size() == 2) {
    parts.insert(parts.begin() + 1, separator);
  } else {
    parts.insert(From == Side::left ? parts.end() : parts.begin(), 2, "");
  }
  return string_list(parts, Flavor::tuple);
}

template <Side From>
Value split_method(C call) {
  return string_list(split(self(call), call[0], call.whole_or(1, -1), From));
}

template <Side From>
Value strip_method(C call) {
  return text(strip(self(call), call[0], From));
}

template <Side Where>
Value pad_method(C call) {
  const std::string fill = call[1].is_missing() ? " " : need_string(call[1]);
  return text(pad(self(call), need_whole(call[0]), fill, Where));
}

Value zero_fill(C call) {
  const size_t sign = self(call).starts_with('-') || self(call).starts_with('+');
  const int64_t width = std::max<int64_t>(need_whole(call[0]), 1) - static_cast<int64_t>(sign);
  return text(std::string(self(call).substr(0, sign)) +
              pad(self(call).substr(sign), width, "0", Side::left));
}

Value title_method(C call) {
  const auto is_cased = [](char32_t code) {
    return unicode::is_upper(code) || unicode::is_lower(code);
  };
  const std::string_view all = self(call);
  std::string out;
  for (size_t at = 0, end = 0; at < all.size(); at = end) {
    end = std::max(unicode::skip(all, at, is_cased), at + unicode::at(all, at).bytes);
    out += capitalize(all.substr(at, end - at));
  }
  return text(out);
}

Value join(C call) {
  const Value parts = items_of(call[0]);
  std::ranges::for_each(parts.as_list(), need_string);
  return text(join_texts(parts.as_list(), self(call)));
}

template <bool (*... Tests)(char32_t)>
Value consists_of(C call) {
  const size_t end =
      unicode::skip(self(call), 0, [](char32_t code) { return (Tests(code) || ...); });
  return Value::boolean(end > 0 && end == self(call).size());
}

Builtins string_methods() {
  static const std::vector<Builtin> table{
      {"capitalize", "", [](C c) { return text(capitalize(self(c))); }},
      {"center", "width fillchar", pad_method<Side::both>},
      {"count", "sub start end", count},
      {"endswith", "suffix start end", has_affix<Side::right>},
      {"find", "sub start end", find<Side::left, false>},
      {"format", "*", [](C c) { return text(format_braces(c.sandbox, self(c), c.arguments)); }},
      {"index", "sub start end", find<Side::left, true>},
      {"isalnum", "", consists_of<unicode::is_letter, unicode::is_number>},
      {"isalpha", "", consists_of<unicode::is_letter>},
      {"isascii", "", [](C c) { return Value::boolean(unicode::is_ascii(self(c))); }},
      {"isdecimal", "", consists_of<unicode::is_decimal>},
      {"isdigit", "", consists_of<unicode::is_decimal>},
      {"islower", "", find_test("lower")->function},
      {"isnumeric", "", consists_of<unicode::is_number>},
      {"isspace", "", consists_of<is_blank>},
      {"isupper", "", find_test("upper")->function},
      {"join", "iterable", join},
      {"ljust", "width fillchar", pad_method<Side::right>},
      {"lower", "", find_filter("lower")->function},
      {"lstrip", "chars", strip_method<Side::left>},
      {"partition", "sep", partition<Side::left>},
      {"removeprefix", "prefix", remove_affix<Side::left>},
      {"removesuffix", "suffix", remove_affix<Side::right>},
      {"replace", "old new count",
       [](C c) {
         return text(replace_all(self(c), need_string(c[0]), need_string(c[1]), c.whole_or(2, -1)));
       }},
      {"rfind", "sub start end", find<Side::right, false>},
      {"rindex", "sub start end", find<Side::right, true>},
      {"rjust", "width fillchar", pad_method<Side::left>},
      {"rpartition", "sep", partition<Side::right>},
      {"rsplit", "sep maxsplit", split_method<Side::right>},
      {"rstrip", "chars", strip_method<Side::right>},
      {"split", "sep maxsplit", split_method<Side::left>},
      {"splitlines", "keepends",
       [](C c) { return string_list(split_lines(self(c), is_true(c[0]))); }},
      {"startswith", "prefix start end", has_affix<Side::left>},
      {"strip", "chars", strip_method<Side::both>},
      {"title", "", title_method},
      {"upper", "", find_filter("upper")->function},
      {"zfill", "width", zero_fill},
  };
  return table;
}

Value index_in_list(C call) {
  const Value::List& items = call.subject.as_list();
  const auto found =
      std::ranges::find_if(items, [&](auto& item) { return are_equal(item, call[0]); });
  if (found == items.end()) error("the item is not in the list");
  return Value::integer(found - items.begin());
}

Value count_in_list(C call) {
  const auto matches = [&](const Value& item) { return are_equal(item, call[0]); };
  return Value::integer(std::ranges::count_if(call.subject.as_list(), matches));
}

Builtins list_methods() {
  static const std::vector<Builtin> table{
      {"copy", "", [](C c) { return c.subject; }},
      {"count", "value", count_in_list},
      {"index", "value", index_in_list},
  };
  return table;
}

Value get(C call) {
  if (const Value* found = find_entry(call.subject.as_dict(), call[0])) return *found;
  return call.arguments.positional.size() > 1 ? call[1] : Value::none();
}

Value values(C call) {
  Value::List items;
  for (const auto& entry : call.subject.as_dict()) items.push_back(entry.second);
  return Value::list(std::move(items));
}

Builtins dict_methods() {
  static const std::vector<Builtin> table{
      {"copy", "", [](C c) { return c.subject; }},
      {"get", "key default", get},
      {"items", "", [](C c) { return Value::list(pairs_of(c.subject.as_dict())); }},
      {"keys", "", [](C c) { return items_of(c.subject); }},
      {"values", "", values},
  };
  return table;
}

bool would_change(const Value& value, std::string_view method) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, method) != names.end();
  };
  if (value.is(Type::dict)) return among({"clear", "pop", "popitem", "setdefault", "update"});
  return value.is(Type::list) &&
         among({"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});
}

}  // namespace

std::optional<Value> find_attribute(Sandbox& sandbox, const Value& value, std::string_view name) {
  if (value.is(Type::object)) return value.as_object().attribute(sandbox, name);
  if (would_change(value, name)) {
    return Value::undefined(
        fmt::format("{} would change a {}, which a template may not do", name, type_name(value)));
  }
  // The pairs that groupby makes.
  if (value.flavor() == Flavor::tuple && value.as_list().size() == 2 &&
      (name == "grouper" || name == "list")) {
    return value.as_list()[name == "list"];
  }
  const Builtins methods = value.is(Type::string) ? string_methods()
                           : value.is(Type::list) ? list_methods()
                           : value.is(Type::dict) ? dict_methods()
                                                  : Builtins();
  const Builtin* method = find_builtin(methods, name);
  return method != nullptr ? std::optional(bind_builtin(sandbox, *method, value)) : std::nullopt;
}

}  // namespace xlaunch::jinja
