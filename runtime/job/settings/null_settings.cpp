// What a recipe's `null` means. In transformers, TRL and PEFT it is None, which turns some
// settings off. Any other setting is left unset.

#include "runtime/job/settings/given_settings.h"

namespace xlaunch {

namespace {

using Pair = std::pair<std::string_view, const char*>;

// None turns these off, where leaving them out would not.
constexpr Pair turned_off[] = {{"max_grad_norm", "0"},
                               {"max_length", "none"},
                               {"assistant_only_loss", "false"},
                               {"use_peft", "false"}};

}  // namespace

void apply_null(const Given& given, const SettingRow& row, JobSettings& settings) {
  const std::string_view name = row.names.front();
  if (settings.find(name) != nullptr) return;
  for (const auto& [off, text] : turned_off) {
    if (name == off) return settings.set(name, {text, given.value.source});
  }
}

}  // namespace xlaunch
