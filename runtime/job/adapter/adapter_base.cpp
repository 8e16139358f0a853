#include "runtime/job/adapter/adapter_base.h"

#include "runtime/job/adapter/adapter_shape.h"

namespace xlaunch {

Companions adapted_companions(const std::filesystem::path& base,
                              const std::filesystem::path& adapter) {
  Companions own = read_companions(adapter);
  own.erase("config.json");
  Companions inherited = read_companions(base);
  if (own.contains("tokenizer_config.json")) {
    // These would overrule it.
    for (const char* name :
         {"special_tokens_map.json", "added_tokens.json", "chat_template.jinja"}) {
      inherited.erase(name);
    }
    for (const std::string& name : named_template_files(base)) inherited.erase(name);
  }
  own.merge(inherited);
  return own;
}

std::optional<std::string> find_table(const std::map<std::string, Shape>& adapter,
                                      const std::string& module) {
  for (const char* ending : {".weight", ".base_layer.weight", ".token_adapter.base_layer.weight"}) {
    const auto found = adapter.find(std::string(peft_prefix) + module + ending);
    if (found != adapter.end() && found->second.size() == 2 && found->second.front() > 0) {
      return found->first;
    }
  }
  return std::nullopt;
}

}  // namespace xlaunch
