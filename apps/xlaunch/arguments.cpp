#include "apps/xlaunch/arguments.h"

#include <algorithm>
#include <cstdio>

#include "env/error.h"
#include "env/text.h"

namespace xlaunch {
namespace {

std::optional<Setting> take(Arguments& arguments, std::string_view name, bool is_switch) {
  std::optional<Setting> found;
  Arguments rest;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const std::string written = word.substr(0, word.find('='));
    std::string spelling = written;
    std::ranges::replace(spelling, '-', '_');
    if (!word.starts_with("--") || spelling.substr(2) != name) {
      rest.push_back(word);
      continue;
    }
    const std::string next = i + 1 < arguments.size() ? to_lower(arguments[i + 1]) : "--";
    if (written != word) {
      found = {word.substr(written.size() + 1), written};
    } else if (is_switch ? next == "true" || next == "false" : !next.starts_with("--")) {
      found = {arguments[++i], written};
    } else if (is_switch) {
      found = {"true", written};
    } else {
      refuse("{} needs a value; see --help", written);
    }
  }
  arguments = std::move(rest);
  return found;
}

}  // namespace

bool asks_for_help(const Arguments& arguments) {
  return std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0;
}

std::optional<std::string> take_option(Arguments& arguments, std::string_view name) {
  const auto setting = take(arguments, name, /*is_switch=*/false);
  return setting ? std::optional(setting->value) : std::nullopt;
}

bool take_switch(Arguments& arguments, std::string_view name) {
  const auto setting = take(arguments, name, /*is_switch=*/true);
  return setting && setting->to_bool();
}

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail_with_errno("cannot write to standard output");
}

}  // namespace xlaunch
