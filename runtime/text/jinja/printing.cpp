#include "runtime/text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "env/base/text.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/strings.h"
#include "runtime/text/unicode.h"

namespace xlaunch::jinja {
namespace {

std::string real_text(double number) {
  if (std::isnan(number)) return "nan";
  std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == npos ? text + ".0" : text;
}

// Appends the backslash and letter for one of `codes`, if `code` is one.
bool append_short_escape(std::string& out, char32_t code, std::u32string_view codes,
                         std::string_view letters) {
  const size_t at = codes.find(code);
  if (at != npos) (out += '\\') += letters[at];
  return at != npos;
}

std::string string_repr(std::string_view text) {
  const char quote = text.find('\'') != npos && text.find('"') == npos ? '"' : '\'';
  std::string out(1, quote);
  unicode::skip(text, 0, [&](char32_t code) {
    if (append_short_escape(out, code, U"\\\n\r\t", "\\nrt")) return true;
    if (code == static_cast<char32_t>(quote)) out += '\\';
    if (unicode::is_printable(code)) {
      append_utf8(out, code);
    } else {
      const int kind = (code > 0xFF) + (code > 0xFFFF);
      out += fmt::format("\\{}{:0{}x}", "xuU" [kind], uint32_t { code }, 2 << kind);
    }
    return true;
  });
  return out + quote;
}

std::string sequence_text(const Value& value) {
  if (value.flavor() == Flavor::generator) error("cannot print a generator; add |list");
  std::string out;
  for (const Value& item : value.as_list()) out += (out.empty() ? "" : ", ") + to_repr(item);
  if (value.flavor() != Flavor::tuple) return "[" + out + "]";
  return "(" + out + (value.as_list().size() == 1 ? ",)" : ")");
}

std::string dict_text(const Value::Dict& entries) {
  std::string out;
  for (const auto& [key, item] : entries) {
    out += (out.empty() ? "" : ", ") + to_repr(key) + ": " + to_repr(item);
  }
  return "{" + out + "}";
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    if (value.is(Type::string)) return write_string(value.as_string());
    if (value.is(Type::dict)) return write_dict(value.as_dict());
    if (value.is(Type::list) && value.flavor() != Flavor::generator) {
      return write_items("[]", value.as_list(), [&](const Value& item) { write(item); });
    }
    out_ += scalar(value);
  }

  std::string take() { return std::move(out_); }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Type::none)) return "null";
    if (value.is(Type::boolean)) return is_true(value) ? "true" : "false";
    if (!value.is_number()) error("cannot write {} as JSON", type_name(need_defined(value)));
    return replace_all(replace_all(to_text(value), "nan", "NaN"), "inf", "Infinity");
  }

  void write_string(std::string_view text) {
    const auto write_unit = [&](uint32_t unit) { out_ += fmt::format("\\u{:04x}", unit); };
    out_ += '"';
    unicode::skip(text, 0, [&](char32_t code) {
      if (append_short_escape(out_, code, U"\"\\\n\r\t\b\f", "\"\\nrtbf")) return true;
      if (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii)) {
        append_utf8(out_, code);
      } else if (code <= 0xFFFF) {
        write_unit(code);
      } else {
        write_unit(0xD800 + ((code - 0x10000) >> 10));
        write_unit(0xDC00 + (code & 0x3FF));
      }
      return true;
    });
    out_ += '"';
  }

  void write_dict(Value::Dict entries) {
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries,
                               [](auto& a, auto& b) { return compare(a.first, b.first) < 0; });
    }
    write_items("{}", entries, [&](const auto& entry) {
      write_string(entry.first.is(Type::string) ? entry.first.as_string() : scalar(entry.first));
      out_ += style_.key_separator;
      write(entry.second);
    });
  }

  template <class Items, class Write>
  void write_items(std::string_view brackets, const Items& items, Write write_item) {
    out_ += brackets[0];
    ++depth_;
    for (const auto& item : items) {
      if (&item != items.data()) out_ += style_.item_separator;
      break_line();
      write_item(item);
    }
    --depth_;
    if (!items.empty()) break_line();
    out_ += brackets[1];
  }

  void break_line() {
    if (style_.indent) (out_ += '\n') += repeat(*style_.indent, depth_);
    require_room(static_cast<double>(out_.size()));
  }

  const JsonStyle& style_;
  std::string out_;
  int depth_ = 0;
};

}  // namespace

std::string to_text(const Value& value) {
  switch (value.type()) {
    case Type::undefined: return "";
    case Type::none: return "None";
    case Type::boolean: return is_true(value) ? "True" : "False";
    case Type::integer: return std::to_string(value.as_integer());
    case Type::real: return real_text(value.as_real());
    case Type::string: return value.as_string();
    case Type::list: return sequence_text(value);
    case Type::dict: return dict_text(value.as_dict());
    default: error("cannot print a {}", type_name(value));
  }
}

std::string to_repr(const Value& value) {
  if (value.is(Type::undefined)) return "Undefined";
  if (!value.is(Type::string)) return to_text(value);
  const std::string text = string_repr(value.as_string());
  return value.flavor() == Flavor::markup ? "Markup(" + text + ")" : text;
}

Value escape(const Value& value) {
  if (value.flavor() == Flavor::markup) return value;
  std::string text = to_text(value);
  for (const auto& [plain, entity] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    text = replace_all(text, plain, entity);
  }
  return Value::string(std::move(text), Flavor::markup);
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.take();
}

}  // namespace xlaunch::jinja
