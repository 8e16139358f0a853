#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

// A setting of transformers, TRL or PEFT that the settings table does not have.
struct ForeignSetting {
  // If so it is refused; otherwise it is said to have no effect.
  bool changes_result = false;
  // Why it has no effect, or what to do instead.
  std::string_view reason;
  // The values, between bars, that ask for what xlaunch does anyway.
  std::string_view neutral_values;
  // A mapping, each of whose keys is a setting of its own: "dataset_kwargs.add_special_tokens".
  bool has_keys = false;

  bool is_neutral(std::string_view text) const;
};

std::optional<ForeignSetting> find_foreign_setting(std::string_view name);
std::vector<std::string> foreign_setting_names();

}  // namespace xlaunch
