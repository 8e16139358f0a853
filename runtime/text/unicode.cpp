#include "runtime/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch::unicode {
namespace {

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= first && category <= last;
}

// Putting a run of combining marks in order takes utf8proc quadratic time.
void require_short_runs_of_marks(std::string_view text) {
  constexpr int longest_run = 256;
  int run = 0;
  const size_t end = skip(text, 0, [&](char32_t code) {
    run = code >= 0x300 && in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) ? run + 1
                                                                                           : 0;
    return run <= longest_run;
  });
  if (end == text.size()) return;
  refuse("a character has more than the limit of {} combining marks; remove some", longest_run);
}

}  // namespace

size_t length(std::string_view text) {
  return std::ranges::count_if(text, Utf8::is_lead);
}

bool is_ascii(std::string_view text) {
  unsigned char bits = 0;
  for (const char c : text) bits |= c;
  return bits < 0x80;
}

bool is_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_number(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_decimal(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_punctuation(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool is_word(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC);
}

bool is_upper(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool is_lower(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

void append_upper(std::string& text, char32_t code) {
  if (code == U'ß') {
    text += "SS";
  } else {
    append_utf8(text, utf8proc_toupper(static_cast<int32_t>(code)));
  }
}

void append_lower(std::string& text, char32_t code) {
  append_utf8(text, utf8proc_tolower(static_cast<int32_t>(code)));
  if (code == U'İ') append_utf8(text, 0x307);
}

void append_title(std::string& text, char32_t code) {
  if (code == U'ß') {
    text += "Ss";
  } else {
    append_utf8(text, utf8proc_totitle(static_cast<int32_t>(code)));
  }
}

std::string normalize(std::string_view text, NormalForm form) {
  require_short_runs_of_marks(text);
  const int options = UTF8PROC_STABLE | (form.compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (form.compatibility ? UTF8PROC_COMPAT : 0);
  uint8_t* result = nullptr;
  const auto bytes = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                                  &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(result, std::free);
  if (bytes < 0) fail("cannot normalize text: {}", utf8proc_errmsg(bytes));
  return {result, result + bytes};
}

}  // namespace xlaunch::unicode
