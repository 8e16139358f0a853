#include "runtime/text/jinja/strings.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "runtime/text/jinja/operators.h"
#include "runtime/text/unicode.h"

namespace xlaunch::jinja {
namespace {

using Parts = std::vector<std::string_view>;

template <class Test>
std::string_view strip_if(std::string_view text, Side side, Test test) {
  if (side != Side::right) text.remove_prefix(unicode::skip(text, 0, test));
  return side == Side::left ? text : text.substr(0, unicode::skip_back(text, text.size(), test));
}

void add_part(Parts& parts, std::string_view part) {
  require_room(static_cast<double>(parts.size() * sizeof(Value)));
  parts.push_back(part);
}

// Removes the first or last part from `text`, with its separator. Empty if there is no separator.
std::optional<std::string_view> cut(std::string_view& text, const Value& separator, Side from) {
  const auto is_solid = [](char32_t code) { return !is_blank(code); };
  const std::string_view whole = text;
  size_t begin = 0;
  size_t end = 0;
  if (separator.is_missing()) {
    begin = end = from == Side::left ? unicode::skip(text, 0, is_solid)
                                     : unicode::skip_back(text, text.size(), is_solid);
  } else {
    const std::string& wanted = need_string(separator);
    if (wanted.empty()) error("cannot split at an empty separator");
    begin = from == Side::left ? find_text(text, wanted) : text.rfind(wanted);
    if (begin == npos) return std::nullopt;
    end = begin + wanted.size();
  }
  text = from == Side::left ? whole.substr(end) : whole.substr(0, begin);
  return from == Side::left ? whole.substr(0, begin) : whole.substr(end);
}

template <class Number, class... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  const std::string plain = replace_all(strip_blanks(text), "_", "");
  const char* end = plain.data() + plain.size();
  Number number{};
  const auto result = std::from_chars(plain.data() + plain.starts_with('+'), end, number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

}  // namespace

bool is_blank(char32_t code) {
  return unicode::is_space(code) || (code >= 0x1C && code <= 0x1F);
}

std::string_view strip_blanks(std::string_view text, Side side) {
  return strip_if(text, side, is_blank);
}

std::string_view strip(std::string_view text, const Value& characters, Side side) {
  if (characters.is_missing()) return strip_blanks(text, side);
  std::u32string codes;
  unicode::skip(need_string(characters), 0, [&](char32_t code) { return codes += code, true; });
  std::ranges::sort(codes);
  return strip_if(text, side,
                  [&](char32_t code) { return std::ranges::binary_search(codes, code); });
}

size_t find_text(std::string_view text, std::string_view wanted, size_t from) {
  if (wanted.size() <= 1 || from > text.size()) return text.find(wanted, from);
  const void* found =
      ::memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size());
  return found == nullptr ? npos : static_cast<const char*>(found) - text.data();
}

std::string replace_all(std::string_view text, std::string_view old, std::string_view fresh,
                        int64_t most) {
  std::string result;
  size_t done = 0;
  for (size_t at = find_text(text, old); at != npos && most != 0; --most) {
    require_room(static_cast<double>(result.size() + fresh.size()));
    result.append(text.substr(done, at - done)).append(fresh);
    done = at + old.size();
    if (done == text.size()) break;
    at = old.empty() ? at + unicode::at(text, at).bytes : find_text(text, old, done);
  }
  return result.append(text.substr(done));
}

std::string repeat(std::string_view text, int64_t times) {
  require_room(static_cast<double>(text.size()) * static_cast<double>(times));
  std::string result;
  for (int64_t i = 0; i < times && !text.empty(); ++i) result += text;
  return result;
}

Parts characters(std::string_view text) {
  Parts parts;
  for (size_t at = 0; at < text.size(); at += parts.back().size()) {
    add_part(parts, text.substr(at, unicode::at(text, at).bytes));
  }
  return parts;
}

Parts split_lines(std::string_view text, bool keep_ends) {
  const auto is_inside_line = [](char32_t code) {
    return std::u32string_view(U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029").find(code) == npos;
  };
  Parts lines;
  while (!text.empty()) {
    const size_t end = unicode::skip(text, 0, is_inside_line);
    size_t next = end == text.size() ? end : end + unicode::at(text, end).bytes;
    if (text.substr(end).starts_with("\r\n")) ++next;
    add_part(lines, text.substr(0, keep_ends ? next : end));
    text.remove_prefix(next);
  }
  return lines;
}

Parts split(std::string_view text, const Value& separator, int64_t most, Side from) {
  Parts parts;
  for (;; --most) {
    if (separator.is_missing()) text = strip_blanks(text, from);
    if (separator.is_missing() && text.empty()) break;
    const auto part = most == 0 ? std::nullopt : cut(text, separator, from);
    add_part(parts, part.value_or(text));
    if (!part) break;
  }
  if (from == Side::right) std::ranges::reverse(parts);
  return parts;
}

Value string_list(const Parts& parts, Flavor flavor) {
  Value::List items;
  items.reserve(parts.size());
  for (const std::string_view part : parts) items.push_back(Value::string(std::string(part)));
  return Value::list(std::move(items), flavor);
}

std::string upper(std::string_view text) {
  std::string result;
  unicode::skip(text, 0, [&](char32_t code) { return unicode::append_upper(result, code), true; });
  return result;
}

std::string lower(std::string_view text) {
  std::string result;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const auto [code, bytes] = unicode::at(text, at);
    end = at + bytes;
    const bool is_final_sigma =
        code == U'Σ' && at > 0 && unicode::is_letter(unicode::before(text, at).code) &&
        (end == text.size() || !unicode::is_letter(unicode::at(text, end).code));
    unicode::append_lower(result, is_final_sigma ? U'ς' : code);
  }
  return result;
}

std::string capitalize(std::string_view text) {
  if (text.empty()) return {};
  const auto [code, bytes] = unicode::at(text, 0);
  std::string result;
  unicode::append_title(result, code);
  return result + lower(text.substr(bytes));
}

std::string pad(std::string_view text, int64_t width, std::string_view fill, Side side) {
  const auto length = static_cast<int64_t>(unicode::length(text));
  const int64_t room = std::max(width, length) - length;
  const int64_t left =
      side == Side::both ? room / 2 + (room & width & 1) : (side == Side::left ? room : 0);
  return repeat(fill, left).append(text) + repeat(fill, room - left);
}

std::optional<Value> parse_whole(std::string_view text, int base) {
  if (base < 2 || base > 36) return std::nullopt;
  const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
  if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  const auto number = parse_number<int64_t>(text, base);
  return number ? std::optional(Value::integer(*number)) : std::nullopt;
}

std::optional<Value> parse_decimal(std::string_view text) {
  const auto number = parse_number<double>(text);
  return number ? std::optional(Value::real(*number)) : std::nullopt;
}

}  // namespace xlaunch::jinja
