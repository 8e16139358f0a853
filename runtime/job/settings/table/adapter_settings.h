#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {

// What transformers calls a reward model's head, which an adapter always trains whole.
inline constexpr const char* score_module = "score";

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

// The rows of the settings table for LoRA and quantisation.
SettingGroup adapter_settings(AdapterSpec& adapter);

// Completes job.adapter from its settings taken together, and refuses those that cannot be.
void resolve_adapter(JobSpec& job);

// A sentence for each of those settings that changes nothing, or is not done to the letter.
std::vector<std::string> adapter_remarks(const JobSpec& job);

}  // namespace xlaunch
