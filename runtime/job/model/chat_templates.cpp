#include "runtime/job/model/chat_templates.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <ranges>

#include "env/base/error.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "runtime/text/jinja/template.h"

namespace xlaunch {
namespace {

// A format that writes each message between a header, which holds its role, and a footer.
struct HeadedFormat {
  bool has_start_token = false;
  std::string_view before_role, after_role, footer;
  std::string_view assistant = "assistant";
  bool trims = false;
  // Whether a system message goes at the start of the user's first.
  bool folds_system = false;

  std::string source() const {
    const char* fold =
        "{% set opening = messages[0].content + \"\\n\\n\" if messages[0].role == \"system\" else "
        "\"\" %}{% set messages = messages[1:] if opening else messages %}";
    return fmt::format(
        "{0}{6}{{% for message in messages %}}"
        "{{{{ {1:?} + ({4:?} if message.role == \"assistant\" else message.role) + {2:?} }}}}"
        "{7}{{{{ message.content{5} }}}}{{{{ {3:?} }}}}{{% endfor %}}"
        "{{% if add_generation_prompt %}}{{{{ {1:?} + {4:?} + {2:?} }}}}{{% endif %}}",
        has_start_token ? "{{ bos_token or \"\" }}" : "", before_role, after_role, footer,
        assistant, trims ? " | trim" : "", folds_system ? fold : "",
        folds_system ? "{{ opening if loop.first else \"\" }}" : "");
  }
};

constexpr std::string_view qwen_format =
#include "job/qwen.jinja.inc"
    ;

// That template's first lines say what these mean.
std::string qwen_source(std::string_view system, std::string_view thinks, bool calls_tools) {
  return fmt::format(
      "{{% set usual_system = {:?} %}}{{% set thinks = {:?} %}}"
      "{{% set calls_tools = {} %}}{}",
      system, thinks, calls_tools, qwen_format);
}

// The format of Llama 2 and the first Mistrals, in which a system message opens the user's first.
std::string bracketed_source(std::string_view system, std::string_view after_system,
                             std::string_view after_user, std::string_view before_answer,
                             bool starts_each_turn) {
  return fmt::format(
      "{{% set has_system = messages[0].role == \"system\" %}}"
      "{{% for message in (messages[1:] if has_system else messages) %}}"
      "{{% if message.role == \"user\" %}}{{{{ bos_token if bos_token and ({4} or loop.first) else "
      "\"\" }}}}[INST] "
      "{{{{ {0:?} + messages[0].content + {1:?} if has_system and loop.first else \"\" }}}}"
      "{{{{ message.content + {2:?} }}}}"
      "{{% elif message.role == \"assistant\" %}}{{{{ {3:?} + message.content + eos_token }}}}"
      "{{% endif %}}{{% endfor %}}",
      system, after_system, after_user, before_answer, starts_each_turn);
}

struct BuiltIn {
  std::string_view name;
  std::string source;
  std::vector<std::string> tokens;
  // The name of a family stands for the model's own template, if that has all of `signs` and not
  // `other_sign`. It knows more of the format than the built-in one does.
  std::vector<std::string_view> signs;
  std::string_view other_sign;

  bool yields_to(const std::string& own) const {
    const auto has = [&](std::string_view sign) { return own.find(sign) != std::string::npos; };
    return !signs.empty() && std::ranges::all_of(signs, has) &&
           (other_sign.empty() || !has(other_sign));
  }
};

// The names are axolotl's and LLaMA-Factory's.
const std::vector<BuiltIn>& built_in_templates() {
  constexpr std::string_view qwen_system =
      "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.";
  static const std::vector<std::string> chatml{"<|im_start|>", "<|im_end|>"};
  static const std::vector<std::string> gemma{"<start_of_turn>", "<end_of_turn>"};
  const auto gemma_source = [](bool folds_system) {
    return HeadedFormat{true, gemma[0], "\n", "<end_of_turn>\n", "model", true, folds_system}
        .source();
  };
  static const std::vector<BuiltIn> all{
      {"chatml", HeadedFormat{false, chatml[0], "\n", "<|im_end|>\n"}.source(), chatml},
      {"gemma", gemma_source(false), gemma},
      {"gemma3", gemma_source(true), gemma, {"<start_of_turn>", "first_user_prefix"}},
      {"llama2",
       bracketed_source("<<SYS>>\n", "\n<</SYS>>\n\n", " [/INST]", "", true),
       {},
       {"<<SYS>>"}},
      {"mistral", bracketed_source("", "\n\n", "[/INST]", " ", false), {}, {"[INST]"}},
      {"llama3",
       HeadedFormat{true, "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", "assistant",
                    true}
           .source(),
       {"<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"}},
      {"phi_35",
       HeadedFormat{false, "<|", "|>\n", "<|end|>\n"}.source(),
       {"<|system|>", "<|user|>", "<|assistant|>", "<|end|>"}},
      {"qwen_25", qwen_source(qwen_system, "", true), chatml, {"<|im_start|>", qwen_system}},
      {"qwen3",
       qwen_source("", "if asked", true),
       chatml,
       {"<|im_start|>", "<tool_response>", "enable_thinking", "last_query_index"},
       "<function="},
      {"qwen3_nothink",
       qwen_source("", "", true),
       chatml,
       {"<|im_start|>", "<tool_response>", "<args-json-object>", "messages[0].content"},
       "<think>"},
      {"qwen3_5",
       qwen_source("", "always", false),
       chatml,
       {"<|im_start|>", "<function=", "<think>"}}};
  return all;
}

// Empty if the model has none.
std::string own_template(const std::filesystem::path& folder) {
  if (folder.empty()) return "";
  if (std::filesystem::exists(folder / chat_template_file)) {
    return read_text(folder / chat_template_file, jinja::source_limit_bytes);
  }
  const std::filesystem::path config = folder / "tokenizer_config.json";
  if (!std::filesystem::exists(config)) return "";
  const Json own = read_json_object(config).value("chat_template", Json());
  return own.empty() ? "" : own.dump();
}

}  // namespace

std::optional<ChatTemplateChoice> choose_chat_template(const std::string& setting,
                                                       const std::filesystem::path& model_folder) {
  if (setting.empty()) return std::nullopt;
  ChatTemplateChoice choice{setting, "chat_template"};
  if (setting.find("{{") == std::string::npos && setting.find("{%") == std::string::npos) {
    if (std::error_code ignored; !std::filesystem::is_regular_file(setting, ignored)) {
      if (setting == "tokenizer_default") return std::nullopt;
      if (constexpr std::string_view mark = "tokenizer_default_fallback_";
          setting.starts_with(mark)) {
        auto fallback = choose_chat_template(setting.substr(mark.size()), model_folder);
        return own_template(model_folder).empty() ? fallback : std::nullopt;
      }
      const auto& all = built_in_templates();
      const auto found = std::ranges::find(all, setting, &BuiltIn::name);
      if (found != all.end()) {
        if (!found->signs.empty() && found->yields_to(own_template(model_folder))) {
          return std::nullopt;
        }
        return {{found->source, "the template " + setting, found->tokens}};
      }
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
