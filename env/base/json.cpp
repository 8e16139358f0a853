#include "env/base/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {
namespace {

// The parser's message, without its exception id, its own position and its echo of the input.
std::string cause_of(const Json::exception& error) {
  std::string_view cause = error.what();
  if (cause.find("an empty input") != std::string_view::npos) return "it is empty";
  if (cause.find("invalid literal") != std::string_view::npos) {
    return "invalid literal: text needs double quotes, and the only words are true, false and null";
  }
  const size_t dash = cause.find(" - ");
  cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
  return std::string(cause.substr(0, std::min<size_t>(cause.find("; last read"), 200)));
}

[[noreturn]] void refuse_syntax(const Json::parse_error& error, std::string_view text,
                                std::string_view place, int64_t first_line) {
  const std::string_view before = text.substr(0, std::max<size_t>(error.byte, 1) - 1);
  refuse("{}:{}:{}: broken JSON ({}); correct the file there", place,
         first_line + std::ranges::count(before, '\n'), before.size() - before.rfind('\n'),
         cause_of(error));
}

// Deep nesting would overflow the stack of whatever walks the result, and an object's keys take
// quadratic time to add.
void check_limits(std::string_view text, std::string_view place) {
  std::vector<int> keys_of_open{0};
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
    } else if (c == '/' && at + 1 < text.size()) {
      at = std::min(text.find(text[at + 1] == '*' ? "*/" : "\n", at + 2), text.size()) +
           (text[at + 1] == '*' ? 1 : 0);
    } else if (c == '[' || c == '{') {
      keys_of_open.push_back(0);
    } else if ((c == ']' || c == '}') && keys_of_open.size() > 1) {
      keys_of_open.pop_back();
    } else if (c == ':' && ++keys_of_open.back() > json_keys_limit) {
      refuse(
          "{}: a JSON object has more keys than the limit of {}; check that it is the right file",
          place, json_keys_limit);
    }
    if (std::ssize(keys_of_open) > json_depth_limit + 1) {
      refuse("{}: JSON nested deeper than the limit of {}; flatten it", place, json_depth_limit);
    }
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view place) {
  check_limits(text, place);
  try {
    return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::parse_error& error) {
    refuse_syntax(error, text, place, 1);
  } catch (const Json::exception& error) {
    refuse("{}: broken JSON ({}); correct the file", place, cause_of(error));
  }
}

void check_json_syntax(std::string_view text, std::string_view file, int64_t first_line) {
  try {
    const auto keep_nothing = [](auto&&...) { return false; };
    const Json nothing = Json::parse(text, keep_nothing);
  } catch (const Json::parse_error& error) {
    refuse_syntax(error, text, file, first_line);
  } catch (const Json::out_of_range&) {
    refuse("{}:{}: a number is too large for JSON; write it as a string", file, first_line);
  }
}

Json read_json_object(const std::filesystem::path& path, size_t limit_bytes) {
  Json json = parse_json(read_text(path, limit_bytes), path.string());
  if (!json.is_object()) {
    refuse("{}: holds a JSON {} where an object is needed; check that it is the right file",
           path.string(), json.type_name());
  }
  return json;
}

}  // namespace xlaunch
