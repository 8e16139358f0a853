#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/value.h"

// What Python does with strings, on UTF-8.
namespace xlaunch::jinja {

inline constexpr size_t npos = std::string_view::npos;

enum class Side { left, right, both };

bool is_blank(char32_t code);
std::string_view strip_blanks(std::string_view text, Side side = Side::both);
// Strips blanks if `characters` is missing.
std::string_view strip(std::string_view text, const Value& characters, Side side);

// std::string_view::find, in linear time.
size_t find_text(std::string_view text, std::string_view wanted, size_t from = 0);
// A negative `most` means all.
std::string replace_all(std::string_view text, std::string_view old, std::string_view fresh,
                        int64_t most = -1);
std::string repeat(std::string_view text, int64_t times);

std::vector<std::string_view> characters(std::string_view text);
std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends);
// At runs of blanks if `separator` is missing; `from` says which end's splits come first.
std::vector<std::string_view> split(std::string_view text, const Value& separator, int64_t most,
                                    Side from);
Value string_list(const std::vector<std::string_view>& parts, Value::Flavor flavor = {});

std::string upper(std::string_view text);
std::string lower(std::string_view text);
std::string capitalize(std::string_view text);
// `side` is where the padding goes.
std::string pad(std::string_view text, int64_t width, std::string_view fill, Side side);

std::optional<Value> parse_whole(std::string_view text, int base);
std::optional<Value> parse_decimal(std::string_view text);

}  // namespace xlaunch::jinja
