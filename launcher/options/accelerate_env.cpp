#include "launcher/options/accelerate_env.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/devices.h"
#include "runtime/job/import/accelerate_file.h"
#include "runtime/job/import/accelerate_keys.h"

namespace xlaunch {
namespace {

using Family = PassedSetting::Family;
using Form = PassedSetting::Form;

// The switch that turns a family on, and what its variables begin with.
struct Mode {
  Family family;
  std::string_view switch_name;
  std::string_view prefix;
};

constexpr Mode modes[] = {
    {Family::fsdp, "use_fsdp"},
    {Family::deepspeed, "use_deepspeed", "ACCELERATE_DEEPSPEED_"},
    {Family::parallelism, "use_parallelism_config"},
    {Family::megatron, "use_megatron_lm"},
};

std::string to_upper(std::string_view word) {
  std::string result(word);
  for (char& c : result) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return result;
}

std::string spell(const Setting& setting, Form form) {
  switch (form) {
    case Form::lower: return to_lower(setting.value);
    case Form::upper: return to_upper(setting.value);
    case Form::python:
    case Form::toggle: return setting.to_bool() ? "True" : "False";
    case Form::integer: return std::to_string(setting.to_int(-1, std::numeric_limits<int>::max()));
    case Form::text: break;
  }
  return setting.value;
}

void export_family(const Settings& given, Family family, std::string_view prefix, Variables& out) {
  for (const PassedSetting& passed : passed_settings()) {
    const Setting* setting = find_setting(given, passed.name);
    if (passed.family != family || (setting == nullptr && passed.fallback.empty())) continue;
    const std::string variable = passed.variable.empty()
                                     ? std::string(prefix) + to_upper(passed.name)
                                     : std::string(passed.variable);
    out[variable] = setting != nullptr ? spell(*setting, passed.form) : passed.fallback;
  }
}

void name_idle_flags(const Settings& given, Family family, std::string_view needed) {
  for (const PassedSetting& passed : passed_settings()) {
    const Setting* setting = find_setting(given, passed.name);
    if (passed.family == family && setting != nullptr && setting->origin == Setting::Origin::flag) {
      notice("{} has no effect without --{}", setting->source, needed);
    }
  }
}

void export_fp8(const Settings& given, Variables& out) {
  export_family(given, Family::fp8, "ACCELERATE_", out);
  const auto overrides =
      split_list(out.extract("ACCELERATE_FP8_OVERRIDE_LINEAR_PRECISION").mapped());
  if (overrides.size() != 3) {
    given.at("fp8_override_linear_precision").reject("needs three booleans: false,false,true");
  }
  out["ACCELERATE_FP8_OVERRIDE_FPROP"] = overrides[0];
  out["ACCELERATE_FP8_OVERRIDE_DGRAD"] = overrides[1];
  out["ACCELERATE_FP8_OVERRIDE_WGRAD"] = overrides[2];
}

void export_deepspeed_extras(const LaunchOptions& options, Variables& out) {
  // The script refuses these fields where a DeepSpeed file would override them.
  const Setting* keys = find_setting(options.given, "deepspeed_config");
  auto fields = split_list(keys != nullptr ? to_lower(keys->value) : "");
  if (options.mixed_precision &&
      options.mixed_precision->origin == Setting::Origin::accelerate_file) {
    fields.emplace_back("mixed_precision");
  }
  out["ACCELERATE_CONFIG_DS_FIELDS"] = fmt::format("{}", fmt::join(fields, ","));
  const auto inherited = get_variable("PYTHONPATH");
  out["PYTHONPATH"] =
      (inherited ? *inherited + ":" : "") + std::filesystem::current_path().string();
}

void drop_unused_parallelism(Variables& out) {
  if (!out.contains("ACCELERATE_USE_PARALLELISM_CONFIG")) return;
  if (out["PARALLELISM_CONFIG_CP_SIZE"] == "1") out.erase("PARALLELISM_CONFIG_CP_COMM_STRATEGY");
  if (out["PARALLELISM_CONFIG_SP_SIZE"] != "1") return;
  for (const char* suffix : {"SEQ_LENGTH", "SEQ_LENGTH_IS_VARIABLE", "ATTN_IMPLEMENTATION"}) {
    out.erase(fmt::format("PARALLELISM_CONFIG_SP_{}", suffix));
  }
}

}  // namespace

Variables accelerate_variables(const LaunchOptions& options) {
  const Settings& given = options.training;
  for (const auto& [name, key] : options.given) {
    if (!name.starts_with(unread_key_prefix) || key.value.empty()) continue;
    notice("{} has no effect, as under accelerate; {}", key.source, key.value);
  }
  Variables out;
  bool distributed = options.needs_gpus.has_value();
  for (const Mode& mode : modes) {
    const Setting* on = find_setting(given, mode.switch_name);
    if (on == nullptr) {
      name_idle_flags(given, mode.family, mode.switch_name);
    } else if (options.cpu && options.given.at("cpu").origin == Setting::Origin::flag) {
      notice("{} has no effect on a script that runs on the CPU, as under accelerate",
             on->quoted());
    } else {
      out["ACCELERATE_" + to_upper(mode.switch_name)] = "true";
      export_family(given, mode.family, mode.prefix, out);
      distributed = true;
    }
  }
  drop_unused_parallelism(out);

  const bool use_deepspeed = out.contains("ACCELERATE_USE_DEEPSPEED");
  if (use_deepspeed) export_deepspeed_extras(options, out);
  // accelerate drops a requested compiler under DeepSpeed in silence; the script can use it.
  if (!use_deepspeed || given.contains("dynamo_backend")) {
    export_family(given, Family::dynamo, "ACCELERATE_", out);
  }
  const std::string precision = options.mixed_precision ? options.mixed_precision->value : "no";
  out["ACCELERATE_MIXED_PRECISION"] = precision;
  if (precision == "fp8") {
    export_fp8(given, out);
  } else {
    name_idle_flags(given, Family::fp8, "mixed_precision fp8");
  }

  if (options.needs_gpus && !has_accelerator()) {
    notice("{} asks for GPUs and none is visible; add --cpu to train together on the CPU",
           options.needs_gpus->source);
  }
  // Without this, each of several Accelerator()s on the CPU would train alone.
  const bool several = options.max_world_size() > 1;
  const bool use_cpu = options.cpu || (several && !distributed && !has_accelerator());
  if (use_cpu || !(distributed || several)) out["ACCELERATE_USE_CPU"] = use_cpu ? "True" : "False";
  if (is_switched_on(options.given, "debug")) out["ACCELERATE_DEBUG_MODE"] = "true";
  if (is_switched_on(options.given, "enable_cpu_affinity")) out["ACCELERATE_CPU_AFFINITY"] = "1";
  return out;
}

}  // namespace xlaunch
