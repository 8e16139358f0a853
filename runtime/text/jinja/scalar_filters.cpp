// The filters on strings and numbers.

#include <cmath>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"
#include "runtime/text/unicode.h"

namespace xlaunch::jinja {
namespace {

std::string text_of(const Call& call) {
  return to_text(call.subject);
}

// Markup stays markup.
Value like_subject(const Call& call, std::string_view text) {
  const bool is_markup = call.subject.flavor() == Flavor::markup;
  return Value::string(std::string(text), is_markup ? Flavor::markup : Flavor::plain);
}

std::string indentation(const Value& width) {
  return width.is(Type::string) ? width.as_string() : repeat(" ", need_whole(width));
}

Value indent(const Call& call) {
  const std::string margin = call[0].is_missing() ? "    " : indentation(call[0]);
  const std::string text = need_string(call.subject) + "\n";
  std::string out;
  bool is_first = true;
  for (const std::string_view line : split_lines(text, false)) {
    require_room(static_cast<double>(out.size()));
    if (!is_first) out += '\n';
    if (is_first ? is_true(call[1]) : !line.empty() || is_true(call[2])) out += margin;
    out += line;
    is_first = false;
  }
  return like_subject(call, out);
}

Value title(const Call& call) {
  const auto is_gap = [](char32_t code) {
    return is_blank(code) || std::u32string_view(U"-({[<").find(code) != std::string::npos;
  };
  const std::string text = text_of(call);
  std::string out;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const auto [code, bytes] = unicode::at(text, at);
    end = is_gap(code) ? at + bytes : unicode::skip(text, at, std::not_fn(is_gap));
    unicode::append_upper(out, code);
    out += lower(std::string_view(text).substr(at + bytes, end - at - bytes));
  }
  return Value::string(std::move(out));
}

Value shorten(const Call& call) {
  const int64_t length = call.whole_or(0, 255);
  const Value ending = call[2].is_missing() ? Value::string("...") : call[2];
  if (length < length_of(ending)) error("truncate's length is less than its ending's");
  if (length_of(call.subject) - length <= call.whole_or(3, 5)) return call.subject;
  const Value stop = Value::integer(length - length_of(ending));
  std::string text = need_string(get_slice(call.subject, Value::none(), stop, Value::none()));
  if (!is_true(call[1])) text = text.substr(0, text.rfind(' '));
  return like_subject(call, text + need_string(ending));
}

Value word_count(const Call& call) {
  int64_t words = 0;
  bool in_word = false;
  unicode::skip(text_of(call), 0, [&](char32_t code) {
    const bool was_in_word = std::exchange(in_word, unicode::is_word(code));
    words += in_word && !was_in_word;
    return true;
  });
  return Value::integer(words);
}

Value format(const Call& call) {
  Value::Dict named;
  for (const auto& [name, value] : call.arguments.keywords) {
    set_entry(named, Value::string(name), value);
  }
  const Value values = named.empty() ? Value::list(call.arguments.positional, Flavor::tuple)
                                     : Value::dict(std::move(named));
  return Value::string(format_percent(text_of(call), values));
}

Value json(const Call& call) {
  JsonStyle style{.ensure_ascii = is_true(call[0]), .sort_keys = is_true(call[3])};
  if (!call[1].is_missing()) {
    style.indent = indentation(call[1]);
    style.item_separator = ",";
  }
  if (!call[2].is_missing()) {
    style.item_separator = need_string(get_item(call.sandbox, call[2], Value::integer(0)));
    style.key_separator = need_string(get_item(call.sandbox, call[2], Value::integer(1)));
  }
  return Value::string(to_json(call.subject, style));
}

std::optional<Value> as_number(const Value& value) {
  if (need_defined(value).is(Type::string)) return parse_decimal(value.as_string());
  return value.is_number() ? std::optional(value) : std::nullopt;
}

Value to_int(const Call& call) {
  if (call.subject.is(Type::string)) {
    const int base = static_cast<int>(call.whole_or(1, 10));
    if (const auto whole = parse_whole(call.subject.as_string(), base)) return *whole;
  }
  const auto number = as_number(call.subject);
  if (!number || !std::isfinite(number->as_real())) {
    return call[0].is(Type::undefined) ? Value::integer(0) : call[0];
  }
  return Value::integer(number->is_whole() ? number->as_integer() : truncate(number->as_real()));
}

Value to_float(const Call& call) {
  if (const auto number = as_number(call.subject)) return Value::real(number->as_real());
  return call[0].is(Type::undefined) ? Value::real(0) : call[0];
}

Value round(const Call& call) {
  const double number = need_number(call.subject);
  const int64_t places = std::clamp<int64_t>(call.whole_or(0, 0), -300, 300);
  const std::string method = call[1].is_missing() ? "common" : need_string(call[1]);
  const double scale = std::pow(10.0, static_cast<double>(places));
  if (method == "ceil") return Value::real(std::ceil(number * scale) / scale + 0.0);
  if (method == "floor") return Value::real(std::floor(number * scale) / scale + 0.0);
  if (method != "common") error("round's method must be common, ceil or floor");
  // Printing rounds the exact binary value, as Python does.
  const double rounded = places >= 0
                             ? parse_decimal(fmt::format("{:.{}f}", number, places))->as_real()
                             : std::nearbyint(number * scale) * std::pow(10.0, -places);
  return call.subject.is_whole() ? Value::integer(truncate(rounded)) : Value::real(rounded);
}

Value absolute(const Call& call) {
  const Operator op = need_number(call.subject) < 0 ? Operator::subtract : Operator::add;
  return apply(op, Value::integer(0), call.subject);
}

Value with_default(const Call& call) {
  if (!call.subject.is(Type::undefined) && (!is_true(call[1]) || is_true(call.subject))) {
    return call.subject;
  }
  return call.arguments.positional.empty() ? Value::string("") : call[0];
}

}  // namespace

Builtins scalar_filters() {
  using C = const Call&;
  static const std::vector<Builtin> table{
      {"abs", "", absolute},
      {"attr", "name",
       [](C c) {
         return find_attribute(c.sandbox, c.subject, need_string(c[0])).value_or(Value());
       }},
      {"capitalize", "", [](C c) { return like_subject(c, capitalize(text_of(c))); }},
      {"center", "width",
       [](C c) { return like_subject(c, pad(text_of(c), c.whole_or(0, 80), " ", Side::both)); }},
      {"default", "default_value boolean", with_default},
      {"escape", "", [](C c) { return escape(c.subject); }},
      {"float", "default", to_float},
      {"forceescape", "", [](C c) { return escape(Value::string(text_of(c))); }},
      {"format", "*", format},
      {"indent", "width first blank", indent},
      {"int", "default base", to_int},
      {"lower", "", [](C c) { return like_subject(c, lower(text_of(c))); }},
      {"replace", "old new count",
       [](C c) {
         return Value::string(
             replace_all(text_of(c), to_text(c[0]), to_text(c[1]), c.whole_or(2, -1)));
       }},
      {"round", "precision method", round},
      {"safe", "", [](C c) { return Value::string(text_of(c), Flavor::markup); }},
      {"string", "", [](C c) { return like_subject(c, text_of(c)); }},
      {"title", "", title},
      {"tojson", "ensure_ascii indent separators sort_keys", json},
      {"trim", "chars", [](C c) { return like_subject(c, strip(text_of(c), c[0], Side::both)); }},
      {"truncate", "length killwords end leeway", shorten},
      {"upper", "", [](C c) { return like_subject(c, upper(text_of(c))); }},
      {"wordcount", "", word_count},
  };
  return table;
}

}  // namespace xlaunch::jinja
