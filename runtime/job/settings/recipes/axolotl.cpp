// axolotl's keys, as its version 0.21 has them, but for those of the data.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/settings/adapter_spec.h"
#include "runtime/job/settings/recipes/translation.h"

namespace xlaunch {
namespace {

constexpr std::string_view axolotl_renamings =
    "base_model>model_name_or_path revision_of_model>model_revision sequence_len>max_length "
    "micro_batch_size>per_device_train_batch_size eval_batch_size>per_device_eval_batch_size "
    "num_epochs>num_train_epochs optimizer>optim tensor_parallel_size>tp_size "
    "context_parallel_size>cp_size sequence_parallel_degree>cp_size expert_parallel_size>ep_size "
    "sample_packing>packing streaming_multipack_buffer_size>buffer_size";

constexpr std::string_view axolotl_housekeeping =
    "strict model_type type_of_model cls_model_config tokenizer_type tokenizer_use_fast "
    "tokenizer_legacy tokenizer_use_mistral_common tokenizer_save_jinja_files processor_* is_* "
    "device device_map world_size ddp max_memory gpu_memory_limit lora_on_cpu "
    "qlora_sharded_model_loading experimental_skip_move_to_device embeddings_skip_upcast "
    "model_quantization_config* quantize_moe_experts resize_token_embeddings_to_32x eot_tokens "
    "flash_* sdp_attention sdpa_varlen flex_* xformers_attention sage_attention eager_attention "
    "fused_attn_kernel large_head_attention gemma4_hybrid_attn_impl fa_varlen_kwargs_in_collator "
    "ring_attn_func heads_k_stride liger_* cut_cross_entropy chunked_cross_entropy* tiled_mlp* "
    "unsloth_* use_kernels use_scattermoe use_sonicmoe experts_implementation lora_mlp_kernel "
    "lora_qkv_kernel lora_o_kernel lora_embedding_kernel lora_fan_in_fan_out lora_fp32_gradients "
    "peft_autocast_adapter_dtype torch_compile* deepcompile torch_dtype fp32_norm* "
    "selective_checkpointing layer_offloading ple_cpu_offload freeze_mm_modules "
    "pad_to_sequence_len batch_flattening multipack_real_batches eval_sample_packing "
    "sample_packing_group_size sample_packing_bin_size sample_packing_mp_start_method "
    "sample_packing_eff_est pretrain_multipack_* dpo_padding_free dpo_use_liger_kernel "
    "dataset_prepared_path dataset_processes dataset_keep_in_memory skip_prepare_dataset "
    "num_dataset_shards_to_save push_dataset_to_hub hf_use_auth_token shuffle_merged_datasets "
    "shuffle_before_merging_datasets total_num_tokens total_supervised_tokens gc_* "
    "loss_watchdog_* eval_table_size eval_max_new_tokens generate_samples generation_* "
    "num_generation_samples save_first_step dynamic_checkpoint fsdp_final_state_dict_type "
    "profiler_* sync_profiler_* include_tkps wandb_* hf_mlflow_log_artifacts use_comet comet_* "
    "use_trackio trackio_* use_otel_metrics otel_* gradio_* use_ray ray_* resources_per_worker "
    "vllm torchdistx_path debug num_labels merge_method gptq_* relora_* jagged_restart_* "
    "loraplus_lr_embedding lisa_step_interval lisa_layers_attribute eaft_* fp8_* ebft orpo_alpha "
    "simpo_gamma cpo_alpha dion_* qgalore_* mixlora_* pose_* "
    // Its own examples have these, which it does not read.
    "adam_eps eta_min test_value";

const std::vector<MissingMethod>& axolotl_methods() {
  static const std::vector<MissingMethod> methods{
      {"quantisation-aware training", "qat nvfp4_merge_aware use_onebitllms"},
      {"a base in GPTQ", "gptq"},
      {"training in FP8", "fp8"},
      {"ReLoRA", "relora"},
      {"LoRA+", "loraplus_lr_ratio"},
      {"LISA", "lisa_n_layers"},
      {"LoftQ", "peft"},
      {"adapters on some layers only", "peft_layers_* peft_layer_replication"},
      {"diffusion", "diffusion diffusion_lm"},
      {"a process reward model", "process_reward_model"},
      {"NEFTune", "noisy_embedding_alpha neftune_noise_alpha"},
      {"another loss than cross-entropy", "use_dft use_eaft"},
      {"learning rates for single modules", "embedding_lr embedding_lr_scale lr_groups"},
      {"another shape of schedule", "lr_quadratic_warmup cosine_constant_lr_ratio lr_div_factor"},
      {"another attention", "s2_attention scaling_softmax* use_pose"},
      {"changes to the model", "model_kwargs rope_scaling reinit_weights shrink_embeddings"},
      {"changes to the tokenizer", "added_tokens_overrides fix_untrained_tokens"},
      {"a trainer of your own", "trainer_cls"},
      {"benchmarks during training", "do_bench_eval do_causal_lm_eval"},
      {"removing duplicate or short rows", "dataset_exact_deduplication min_sample_len"},
      {"a shard of the data", "dataset_shard_num=1 dataset_shard_idx"},
      {"a default system message", "default_system_message"},
      {"another length for held-out rows", "eval_sequence_len"},
      {"weighted or length-desensitised DPO", "dpo_use_weighting dpo_ld_alpha"}};
  return methods;
}

void translate_grpo_section(Translation& recipe, std::string_view objective) {
  const auto section = recipe.take("trl");
  if (!section || (objective != "grpo" && !structure_of(section).contains("beta"))) return;
  recipe.attempt(*section, [&] {
    for (const auto& [name, value] : mapping_of(structure_of(section))) {
      if (objective != "grpo" && name != "beta") continue;
      recipe.give_inner(*section, name, value, "use_vllm vllm_* use_liger_loss reward_num_workers");
    }
  });
}

// Empty for a method that is not implemented.
std::string translate_axolotl_objective(Translation& recipe) {
  std::string objective = "sft";
  if (const auto key = recipe.take_if_on("reward_model")) {
    recipe.give("objective", objective = "reward", *key);
  }
  if (const auto key = recipe.take_if_on("rl")) {
    const std::string method = to_lower(key->setting.value);
    objective = method == "ipo" ? "dpo" : method;
    if (method == "ipo") recipe.give("loss_type", method, *key);
    if (is_listed(objective, "dpo kto grpo")) {
      recipe.give("objective", objective, *key);
    } else {
      recipe.object(*key, "is an objective that is not implemented; use dpo, ipo, kto or grpo");
      objective.clear();
    }
  }
  recipe.rename(
      "rl_beta>beta dpo_beta>beta dpo_label_smoothing>label_smoothing dpo_loss_type>loss_type "
      "dpo_loss_weights>loss_weights kto_desirable_weight>desirable_weight "
      "kto_undesirable_weight>undesirable_weight");
  recipe.pass_over("max_prompt_len");
  translate_grpo_section(recipe, objective);
  return objective;
}

void translate_axolotl_adapter(Translation& recipe) {
  const auto adapter = recipe.take_if_on("adapter");
  if (!adapter) {
    recipe.pass_over("lora_* peft_* bnb_config_kwargs");
    return;
  }
  if (!is_listed(adapter->setting.value, "lora qlora")) {
    recipe.object(*adapter, "is an adapter that is not implemented; use lora or qlora");
  }
  recipe.give("use_peft", "true", *adapter);
  recipe.rename(
      "lora_model_dir>adapter_name_or_path peft_use_rslora>use_rslora peft_use_dora>use_dora "
      "peft_init_lora_weights>init_lora_weights "
      "peft_trainable_token_indices>trainable_token_indices");
  if (const auto all = recipe.take_if_on("lora_target_linear")) {
    const auto named = recipe.take("lora_target_modules");
    const std::string names = named ? named->setting.value : "";
    if (names.find("lm_head") != std::string::npos || names.find("embed") != std::string::npos) {
      recipe.object(*named, "adds to lora_target_linear; list all the modules, and drop that");
    }
    recipe.give("lora_target_modules", linear_modules, *all);
  }
  if (recipe.is_on("load_in_4bit")) recipe.by_default("bnb_4bit_use_double_quant", "true");
  if (const auto key = recipe.take_if_on("bnb_config_kwargs")) {
    recipe.attempt(*key, [&] {
      for (const auto& [name, value] : mapping_of(structure_of(key))) {
        recipe.give_inner(*key, name, value, "");
      }
    });
  }
}

// Unlike TRL, it adds the tokens that the tokenizer lacks.
void translate_axolotl_tokens(Translation& recipe) {
  Json added = Json::array();
  const auto roles = recipe.take_if_on("special_tokens");
  const auto others = recipe.take_if_on("tokens");
  if (others) recipe.attempt(*others, [&] { added = structure_of(others).get<Json::array_t>(); });
  if (roles) {
    recipe.attempt(*roles, [&] {
      for (const auto& [role, value] : mapping_of(structure_of(roles))) {
        if (value.is_null()) continue;
        const bool is_named = is_listed(role, "eos_token pad_token");
        if (is_named) recipe.give(role, value, *roles);
        if (!is_named && role != "additional_special_tokens") {
          recipe.pass_over({"special_tokens." + role, roles->setting});
          continue;
        }
        for (const Json& token : value) {
          if (std::ranges::count(added, token) == 0) added.push_back(token);
        }
      }
    });
  }
  if (!added.empty()) {
    recipe.give("add_special_tokens", added.dump(), roles ? *roles : others.value());
  }
}

void translate_axolotl_precision(Translation& recipe) {
  // With auto, it takes bf16 where the hardware has it, as xlaunch does unasked.
  if (recipe.text("bf16") == "auto") recipe.take("bf16");
  if (recipe.text("tf32") == "auto") recipe.take("tf32");
  for (const auto& [key, precision] : {std::pair{"bf16", "bf16"},
                                       {"bfloat16", "bf16"},
                                       {"fp16", "fp16"},
                                       {"float16", "fp16"},
                                       {"float32", "no"}}) {
    if (!recipe.is_on(key)) continue;
    recipe.give("mixed_precision", precision, recipe.take(key).value());
    recipe.pass_over("bf16 bfloat16 fp16 float16 float32");
  }
  recipe.pass_over("bfloat16 fp16 float16 float32");
}

void translate_axolotl_schedule(Translation& recipe, bool holds_out) {
  const double epochs = parse_real(recipe.text("num_epochs")).value_or(1);
  const auto each_epoch = [&](const char* key, const char* ours) {
    const auto times = recipe.take_if_on(key);
    if (!times) return;
    const double share = 1 / (parse_real(times->setting.value).value_or(0) * epochs);
    if (share <= 0 || !std::isfinite(share)) {
      return recipe.object(*times, "must be a number above 0");
    }
    if (share >= 1) return;
    recipe.take(ours);
    recipe.give(ours, fmt::format("{}", share), *times);
    if (std::string_view(ours) == "save_steps") recipe.pass_over("save_strategy");
  };
  if (recipe.is_on("save_steps")) recipe.pass_over("save_strategy");
  each_epoch("saves_per_epoch", "save_steps");
  if (!holds_out) recipe.pass_over("evals_per_epoch eval_steps eval_strategy evaluation_strategy");
  each_epoch("evals_per_epoch", "eval_steps");
  if (!recipe.is_on("pretraining_dataset")) {
    recipe.by_default("save_strategy", "epoch", "save_steps streaming");
  }
  recipe.by_default("save_total_limit", "4");

  if (!recipe.text("lr_scheduler").empty() && recipe.text("lr_scheduler") != "cosine") {
    recipe.pass_over("cosine_min_lr_ratio");
  }
  if (const auto floor = recipe.take_if_on("cosine_min_lr_ratio")) {
    recipe.take("lr_scheduler");
    recipe.give("lr_scheduler_type", "cosine_with_min_lr", *floor);
    recipe.give("lr_scheduler_kwargs", Json{{"min_lr_rate", floor->setting.value}}.dump(), *floor);
  }
  recipe.rename("lr_scheduler>lr_scheduler_type");
  recipe.by_default("lr_scheduler_type", "cosine");
  if (!recipe.text("warmup_steps").empty()) recipe.pass_over("warmup_ratio");
  recipe.by_default("max_warmup_steps", "100", "warmup_steps warmup_ratio");
  recipe.by_default("warmup_ratio", "0.03", "warmup_steps");

  if (const auto rows = recipe.take_if_on("batch_size")) {
    const int64_t at_once = parse_integer(recipe.text("micro_batch_size")).value_or(1);
    const int64_t steps =
        parse_integer(rows->setting.value).value_or(0) / std::max<int64_t>(at_once, 1);
    recipe.give("gradient_accumulation_steps", std::to_string(steps), *rows);
  }
  if (const auto key = recipe.take_if_on("curriculum_sampling")) {
    recipe.give("shuffle", "false", *key);
  }
  if (recipe.is_on("sample_packing")) recipe.rename("sample_packing_sequentially>packing_in_order");
  recipe.pass_over("sample_packing_sequentially");
  if (const auto key = recipe.take_if_on("auto_resume_from_checkpoints")) {
    if (!recipe.is_on("resume_from_checkpoint")) {
      recipe.give("resume_from_checkpoint", "auto", *key);
    }
  }
}

void translate_axolotl_layout(Translation& recipe) {
  auto offload = recipe.take_if_on("activation_offloading");
  if (recipe.text("gradient_checkpointing").starts_with("offload")) {
    offload = recipe.take("gradient_checkpointing");
  }
  if (offload && !recipe.has_flag("gradient_checkpointing")) {
    recipe.take("gradient_checkpointing");
    recipe.give("gradient_checkpointing", "true", *offload);
    recipe.give("offload_activations", "true", *offload);
  }
  const auto version = recipe.take("fsdp_version");
  const auto fsdp = recipe.take_if_on("fsdp_config");
  if (!fsdp) return;
  recipe.attempt(*fsdp, [&] {
    Json config = structure_of(fsdp);
    if (version && !config.contains("fsdp_version")) config["version"] = version->setting.value;
    recipe.give("fsdp_config", config.dump(), *fsdp);
  });
  if (!recipe.is_on("fsdp")) recipe.give("fsdp", "true", *fsdp);
}

// A model's towers are never trained, so naming all the rest changes nothing.
bool names_whole_text_model(const Json& patterns) {
  bool has_layers = false;
  for (std::string pattern : patterns) {
    std::erase_if(pattern, [](char c) {
      return std::string_view("^$*.\\").find(c) != std::string_view::npos;
    });
    has_layers |= pattern == "modellanguage_model";
    if (!is_listed(pattern, "modellanguage_model lm_head lm_headweight embed_tokens")) return false;
  }
  return has_layers;
}

void translate_axolotl_model(Translation& recipe) {
  for (const char* name : {"base_model_config", "tokenizer_config"}) {
    const auto key = recipe.take(name);
    if (key && key->setting.value != recipe.text("base_model")) {
      recipe.object_to_method(*key, "another model's files");
    }
  }
  if (const auto key = recipe.take_if_on("unfrozen_parameters")) {
    recipe.attempt(*key, [&] {
      if (names_whole_text_model(structure_of(key))) return recipe.pass_over(*key);
      recipe.object_to_method(*key, "freezing some of the parameters");
    });
  }
  bool balances_experts = false;
  for (const char* name : {"model_config", "overrides_of_model_config"}) {
    const auto key = recipe.take_if_on(name);
    Json changes = structure_of(key);
    if (changes.contains("output_router_logits")) {
      balances_experts = mean_the_same(changes["output_router_logits"].dump(), R"("true")");
      changes.erase("output_router_logits");
    }
    if (!changes.empty()) recipe.object_to_method(key.value(), "changes to the model's config");
  }
  if (!balances_experts) recipe.by_default("router_aux_loss_coef", "0");
  if (const auto key = recipe.take_if_on("plugins")) {
    for (const Json& plugin : structure_of(key)) {
      const std::string name = plugin.is_string() ? plugin.get<std::string>() : plugin.dump();
      const std::string last = name.substr(name.rfind('.') + 1);
      if (is_listed(last, "CutCrossEntropyPlugin LigerPlugin KernelsPlugin DenseMixerPlugin")) {
        continue;
      }
      recipe.object_to_method(*key, "the plugin " + last);
    }
    recipe.pass_over(*key);
  }
}

// Naming a project or a repository is what turns each of these on.
void translate_axolotl_reports(Translation& recipe) {
  std::string trackers;
  std::optional<Given> cause;
  for (const auto& [name, tracker] : {std::pair{"use_tensorboard", "tensorboard"},
                                      {"use_wandb", "wandb"},
                                      {"wandb_project", "wandb"},
                                      {"use_mlflow", "mlflow"},
                                      {"mlflow_tracking_uri", "mlflow"},
                                      {"mlflow_experiment_name", "mlflow"}}) {
    const auto key = recipe.take_if_on(name);
    if (!key) continue;
    trackers += fmt::format("{} ", tracker);
    cause = key;
    if (key->name.starts_with("use_")) continue;
    recipe.give(key->name.ends_with("_uri") ? name : "project", key->setting.value, *key);
  }
  if (cause) recipe.give("report_to", trackers, *cause);
  if (is_listed("wandb", trackers)) recipe.rename("wandb_name>run_name wandb_entity wandb_mode");
  recipe.rename("mlflow_run_name>run_name");
  if (const auto key = recipe.take_if_on("hub_model_id")) {
    recipe.give("push_to_hub", "true", *key);
    recipe.give("hub_model_id", key->setting.value, *key);
  }
}

}  // namespace

void translate_axolotl(Translation& recipe) {
  const bool holds_out =
      recipe.is_on("val_set_size") || recipe.is_on("test_datasets") ||
      recipe.has_flag("eval_data_path eval_datasets eval_fraction test_split_size");
  const std::string objective = translate_axolotl_objective(recipe);
  recipe.object_to(axolotl_methods());
  translate_axolotl_model(recipe);
  translate_axolotl_adapter(recipe);
  translate_axolotl_tokens(recipe);
  translate_axolotl_precision(recipe);
  translate_axolotl_schedule(recipe, holds_out);
  translate_axolotl_layout(recipe);
  translate_axolotl_reports(recipe);
  translate_axolotl_data(recipe, objective);
  if (objective != "sft") recipe.pass_over("sample_packing");
  recipe.rename(axolotl_renamings);
  recipe.pass_over(axolotl_housekeeping);
  recipe.by_default("output_dir", "model-out");
  recipe.by_default("max_length", "512");
  recipe.by_default("per_device_train_batch_size", "1", "global_batch_size");
  recipe.by_default("num_train_epochs", "1", "max_steps");
  recipe.by_default("excess_length_strategy", "drop");
}

}  // namespace xlaunch
