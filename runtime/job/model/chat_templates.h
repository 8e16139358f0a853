#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

// Where a model's folder keeps its templates, beside tokenizer_config.json.
inline constexpr const char* chat_template_file = "chat_template.jinja";
inline constexpr const char* tool_template_file = "additional_chat_templates/tool_use.jinja";

struct ChatTemplateChoice {
  std::string source;
  std::string name;  // for people
  // The special tokens of a built-in template, which the tokenizer gets if it lacks them.
  std::vector<std::string> tokens;
};

// What the chat_template setting means: the template itself, a file, or a built-in template's name.
// Empty if it leaves the model's own in place.
std::optional<ChatTemplateChoice> choose_chat_template(
    const std::string& setting, const std::filesystem::path& model_folder = {});

}  // namespace xlaunch
