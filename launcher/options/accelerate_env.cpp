#include "launcher/options/accelerate_env.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/devices.h"
#include "launcher/options/accelerate_file.h"

namespace xlaunch {
namespace {

using Family = PassedSetting::Family;
using Form = PassedSetting::Form;
using enum Family;
using enum Form;

constexpr PassedSetting table[] = {
    {dynamo, "dynamo_backend", upper, "NO"},
    {dynamo, "dynamo_mode", text, "default"},
    {dynamo, "dynamo_use_fullgraph", toggle, "False"},
    {dynamo, "dynamo_use_dynamic", toggle},
    {dynamo, "dynamo_use_regional_compilation", toggle, "False"},

    {fsdp, "fsdp_version", integer, "1"},
    {fsdp, "fsdp_sharding_strategy", text, "FULL_SHARD"},
    {fsdp, "fsdp_reshard_after_forward", lower, "true"},
    {fsdp, "fsdp_offload_params", lower, "false"},
    {fsdp, "fsdp_min_num_params", text, "100000000"},
    {fsdp, "fsdp_auto_wrap_policy"},
    {fsdp, "fsdp_transformer_layer_cls_to_wrap", text, "", "FSDP_TRANSFORMER_CLS_TO_WRAP"},
    {fsdp, "fsdp_backward_prefetch"},
    {fsdp, "fsdp_state_dict_type"},
    {fsdp, "fsdp_forward_prefetch", lower, "false"},
    {fsdp, "fsdp_use_orig_params", lower, "true"},
    {fsdp, "fsdp_cpu_ram_efficient_loading", lower, "true"},
    {fsdp, "fsdp_sync_module_states", lower, "true"},
    {fsdp, "fsdp_activation_checkpointing", lower, "false"},
    {fsdp, "fsdp_activation_checkpointing_offload", lower, "false"},
    {fsdp, "fsdp_ignored_modules"},

    {deepspeed, "deepspeed_config_file", text, "", "ACCELERATE_DEEPSPEED_CONFIG_FILE"},
    {deepspeed, "deepspeed_moe_layer_cls_names", text, "",
     "ACCELERATE_DEEPSPEED_MOE_LAYER_CLS_NAMES"},
    {deepspeed, "zero_stage", integer},
    {deepspeed, "gradient_accumulation_steps", text, "", "ACCELERATE_GRADIENT_ACCUMULATION_STEPS"},
    {deepspeed, "gradient_clipping", lower, "", "ACCELERATE_GRADIENT_CLIPPING"},
    {deepspeed, "offload_optimizer_device", lower},
    {deepspeed, "offload_param_device", lower},
    {deepspeed, "offload_optimizer_nvme_path"},
    {deepspeed, "offload_param_nvme_path"},
    {deepspeed, "zero3_init_flag", lower, "", "ACCELERATE_DEEPSPEED_ZERO3_INIT"},
    {deepspeed, "zero3_save_16bit_model", lower},

    {parallelism, "parallelism_config_dp_replicate_size", integer, "1"},
    {parallelism, "parallelism_config_dp_shard_size", integer, "1"},
    {parallelism, "parallelism_config_tp_size", integer, "1"},
    {parallelism, "parallelism_config_cp_size", integer, "1"},
    {parallelism, "parallelism_config_cp_backend", text, "torch"},
    {parallelism, "parallelism_config_cp_comm_strategy", text, "allgather"},
    {parallelism, "parallelism_config_sp_size", integer, "1"},
    {parallelism, "parallelism_config_sp_backend", text, "deepspeed"},
    {parallelism, "parallelism_config_sp_seq_length", text, "None"},
    {parallelism, "parallelism_config_sp_seq_length_is_variable", python, "True"},
    {parallelism, "parallelism_config_sp_attn_implementation", text, "sdpa"},

    {fp8, "fp8_backend"},
    {fp8, "fp8_use_autocast_during_eval", toggle, "False"},
    {fp8, "fp8_margin", integer, "0"},
    {fp8, "fp8_interval", integer, "1"},
    {fp8, "fp8_format", text, "HYBRID"},
    {fp8, "fp8_amax_history_len", integer, "1024"},
    {fp8, "fp8_amax_compute_algo", text, "most_recent"},
    {fp8, "fp8_override_linear_precision", text, "False,False,False"},
    {fp8, "fp8_enable_fsdp_float8_all_gather", python, "1"},
    {fp8, "fp8_pad_inner_dim", python, "1"},

    {megatron, "megatron_lm_tp_degree", integer, "1"},
    {megatron, "megatron_lm_pp_degree", integer, "1"},
    {megatron, "megatron_lm_gradient_clipping", text, "1.0"},
    {megatron, "megatron_lm_use_custom_fsdp", python, "False"},
    {megatron, "megatron_lm_no_load_optim", python, "False"},
    {megatron, "megatron_lm_no_save_optim", python, "False"},
    {megatron, "megatron_lm_eod_mask_loss", python, "False"},
    {megatron, "megatron_lm_optimizer_cpu_offload", python, "False"},
    {megatron, "megatron_lm_overlap_cpu_optimizer_d2h_h2d", python, "False"},
    {megatron, "megatron_lm_use_precision_aware_optimizer", python, "False"},
    {megatron, "megatron_lm_decoder_last_pipeline_num_layers", integer},
    {megatron, "megatron_lm_num_micro_batches", integer},
    {megatron, "megatron_lm_sequence_parallelism"},
    {megatron, "megatron_lm_recompute_activations"},
    {megatron, "megatron_lm_recompute_granularity"},
    {megatron, "megatron_lm_recompute_method"},
    {megatron, "megatron_lm_recompute_num_layers", integer},
    {megatron, "megatron_lm_use_distributed_optimizer"},
    {megatron, "megatron_lm_use_rotary_position_embeddings"},
    {megatron, "megatron_lm_attention_backend"},
    {megatron, "megatron_lm_attention_dropout"},
    {megatron, "megatron_lm_attention_softmax_in_fp32"},
    {megatron, "megatron_lm_hidden_dropout"},
    {megatron, "megatron_lm_context_parallel_size", integer},
    {megatron, "megatron_lm_expert_model_parallel_size", integer},
    {megatron, "megatron_lm_expert_tensor_parallel_size", integer},
    {megatron, "megatron_lm_calculate_per_token_loss"},
};

// The switch that turns a family on, and what its variables begin with.
struct Mode {
  Family family;
  std::string_view switch_name;
  std::string_view prefix;
};

constexpr Mode modes[] = {
    {fsdp, "use_fsdp"},
    {deepspeed, "use_deepspeed", "ACCELERATE_DEEPSPEED_"},
    {parallelism, "use_parallelism_config"},
    {megatron, "use_megatron_lm"},
};

std::string to_upper(std::string_view word) {
  std::string result(word);
  for (char& c : result) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return result;
}

std::string spell(const Setting& setting, Form form) {
  switch (form) {
    case lower: return to_lower(setting.value);
    case upper: return to_upper(setting.value);
    case python:
    case toggle: return setting.to_bool() ? "True" : "False";
    case integer: return std::to_string(setting.to_int(-1, std::numeric_limits<int>::max()));
    case text: break;
  }
  return setting.value;
}

void export_family(const Settings& given, Family family, std::string_view prefix, Variables& out) {
  for (const PassedSetting& passed : table) {
    const Setting* setting = find_setting(given, passed.name);
    if (passed.family != family || (setting == nullptr && passed.fallback.empty())) continue;
    const std::string variable = passed.variable.empty()
                                     ? std::string(prefix) + to_upper(passed.name)
                                     : std::string(passed.variable);
    out[variable] = setting != nullptr ? spell(*setting, passed.form) : passed.fallback;
  }
}

void name_idle_flags(const Settings& given, Family family, std::string_view needed) {
  for (const PassedSetting& passed : table) {
    const Setting* setting = find_setting(given, passed.name);
    if (passed.family == family && setting != nullptr && setting->origin == Setting::Origin::flag) {
      notice("{} has no effect without --{}", setting->source, needed);
    }
  }
}

void export_fp8(const Settings& given, Variables& out) {
  export_family(given, fp8, "ACCELERATE_", out);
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
  if (options.mixed_precision && options.mixed_precision->origin == Setting::Origin::file) {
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

std::span<const PassedSetting> passed_settings() {
  return table;
}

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
    export_family(given, dynamo, "ACCELERATE_", out);
  }
  const std::string precision = options.mixed_precision ? options.mixed_precision->value : "no";
  out["ACCELERATE_MIXED_PRECISION"] = precision;
  if (precision == "fp8") {
    export_fp8(given, out);
  } else {
    name_idle_flags(given, fp8, "mixed_precision fp8");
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
