#include "runtime/job/settings/module_names.h"

#include <regex>

namespace xlaunch {

namespace {

// The compiler of patterns recurses.
constexpr size_t pattern_limit_bytes = 4096;

}  // namespace

struct ModulePattern::Compiled {
  std::regex expression;
};

bool has_suffix(std::string_view module, std::string_view suffix) {
  return module.ends_with(suffix) &&
         (module.size() == suffix.size() || module[module.size() - suffix.size() - 1] == '.');
}

bool is_pattern(const std::string& text) {
  if (text.size() > pattern_limit_bytes) return false;
  try {
    const ModulePattern compiled(text);
    return true;
  } catch (const std::regex_error&) {
    return false;
  }
}

// libstdc++'s polynomial matcher does not backtrack, so no pattern takes exponential time.
ModulePattern::ModulePattern(const std::string& text)
    : compiled_(std::make_shared<Compiled>(
          std::regex(text, std::regex::ECMAScript | std::regex_constants::__polynomial))) {}

bool ModulePattern::matches(const std::string& module) const {
  return std::regex_match(module, compiled_->expression);
}

}  // namespace xlaunch
