#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace xlaunch {

// Whether `suffix` is the whole of `module`, or its end from a dot on.
bool has_suffix(std::string_view module, std::string_view suffix);

// Whether `text` is a regular expression that ModulePattern takes.
bool is_pattern(const std::string& text);

// A regular expression for the whole of a module's name.
class ModulePattern {
 public:
  explicit ModulePattern(const std::string& text);

  bool matches(const std::string& module) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace xlaunch
