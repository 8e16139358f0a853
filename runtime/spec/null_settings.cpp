// What a recipe's `null` means. In transformers, TRL and PEFT it is None, and not "the default".

#include <algorithm>
#include <array>

#include "env/error.h"
#include "env/text.h"
#include "runtime/spec/given_settings.h"

namespace xlaunch {

namespace {

using Pair = std::pair<std::string_view, const char*>;

// None turns these off, where leaving them out would not.
constexpr Pair turned_off[] = {{"max_grad_norm", "0"},
                               {"max_length", "none"},
                               {"assistant_only_loss", "false"},
                               {"use_peft", "false"}};

// For these None is the default there, and stands for what the default is here.
constexpr auto usual_as_none =
    std::to_array<std::string_view>({"output_dir", "model_revision", "dataset_revision"});

// Defaults that say "none of it".
constexpr auto empty_defaults =
    std::to_array<std::string_view>({"", "0", "-1", "false", "no", "none", "auto"});

// The first is not read if the second has a value other than its default.
struct Replaced {
  std::string_view name;
  const char* by;
  std::string_view unless;
};

constexpr Replaced replaced[] = {{"num_train_epochs", "max_steps", "-1"},
                                 {"save_steps", "save_strategy", "steps"},
                                 {"logging_steps", "logging_strategy", "steps"}};

bool is_replaced(std::string_view name, const JobSettings& settings) {
  return std::ranges::any_of(replaced, [&](const Replaced& entry) {
    const JobSettings::Value* other = settings.find(entry.by);
    return entry.name == name && other != nullptr && to_lower(trim(other->text)) != entry.unless;
  });
}

}  // namespace

void apply_null(const Given& given, const SettingRow& row, JobSettings& settings) {
  const std::string_view name = row.names.front();
  if (settings.find(name) != nullptr) return;
  for (const auto& [off, text] : turned_off) {
    if (name == off) return settings.set(name, {text, given.value.source});
  }
  // The Trainer's older names for the batch sizes are None unless they are used.
  if (given.name.starts_with("per_gpu_") || std::ranges::count(usual_as_none, name) > 0 ||
      std::ranges::count(empty_defaults, row.fallback) > 0 || is_replaced(name, settings)) {
    return;
  }
  refuse("{}: {} has no value; use {}, or remove the line for the default of {}",
         given.value.source, given.name, row.field.expected, row.fallback);
}

}  // namespace xlaunch
