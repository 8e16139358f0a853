#pragma once

#include <span>
#include <string_view>

namespace xlaunch {

// A setting that `accelerate launch` only hands to the script, in a variable.
struct PassedSetting {
  enum class Family { dynamo, fsdp, deepspeed, parallelism, fp8, megatron };
  // How accelerate spells the value. `python` is True or False; a `toggle` is that, set by a
  // switch.
  enum class Form { text, lower, upper, python, toggle, integer };

  Family family;
  std::string_view name;
  Form form = Form::text;
  // Exported when the setting is not given; empty for none.
  std::string_view fallback;
  // Empty for the family's usual spelling of `name`.
  std::string_view variable;
};

std::span<const PassedSetting> passed_settings();

}  // namespace xlaunch
