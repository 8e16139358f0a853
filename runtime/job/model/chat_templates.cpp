#include "runtime/job/model/chat_templates.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/text/jinja/template.h"

namespace xlaunch {
namespace {

// A format that writes each message between a header, which holds its role, and a footer.
struct BuiltIn {
  std::string_view name;
  bool has_start_token;
  std::string_view before_role, after_role, footer;
  std::string_view assistant;
  bool trims;
  std::vector<std::string> tokens;

  std::string source() const {
    return fmt::format(
        "{0}{{% for message in messages %}}"
        "{{{{ {1:?} + ({4:?} if message.role == \"assistant\" else message.role) + {2:?} }}}}"
        "{{{{ message.content{5} }}}}{{{{ {3:?} }}}}{{% endfor %}}"
        "{{% if add_generation_prompt %}}{{{{ {1:?} + {4:?} + {2:?} }}}}{{% endif %}}",
        has_start_token ? "{{ bos_token or \"\" }}" : "", before_role, after_role, footer,
        assistant, trims ? " | trim" : "");
  }
};

// The names are axolotl's.
const std::vector<BuiltIn>& built_in_templates() {
  static const std::vector<BuiltIn> all{
      {"chatml",
       false,
       "<|im_start|>",
       "\n",
       "<|im_end|>\n",
       "assistant",
       false,
       {"<|im_start|>", "<|im_end|>"}},
      {"gemma",
       true,
       "<start_of_turn>",
       "\n",
       "<end_of_turn>\n",
       "model",
       true,
       {"<start_of_turn>", "<end_of_turn>"}},
      {"llama3",
       true,
       "<|start_header_id|>",
       "<|end_header_id|>\n\n",
       "<|eot_id|>",
       "assistant",
       true,
       {"<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"}}};
  return all;
}

}  // namespace

std::optional<ChatTemplateChoice> choose_chat_template(const std::string& setting) {
  if (setting.empty()) return std::nullopt;
  ChatTemplateChoice choice{setting, "chat_template"};
  if (setting.find("{{") == std::string::npos && setting.find("{%") == std::string::npos) {
    if (std::error_code ignored; !std::filesystem::is_regular_file(setting, ignored)) {
      if (setting == "tokenizer_default") return std::nullopt;
      const auto& all = built_in_templates();
      const auto found = std::ranges::find(all, setting, &BuiltIn::name);
      if (found != all.end()) return {{found->source(), "the template " + setting, found->tokens}};
      refuse(
          "chat_template {:?} is no file and no known name; give a Jinja file, the template "
          "itself, tokenizer_default or one of {}",
          setting.substr(0, 200), fmt::join(all | std::views::transform(&BuiltIn::name), ", "));
    }
    choice = {read_text(setting, jinja::source_limit_bytes), setting};
  }
  if (choice.source.find("messages") == std::string::npos) {
    refuse("{}: never mentions `messages`, so it is not a chat template; name a Jinja file",
           choice.name);
  }
  return choice;
}

}  // namespace xlaunch
