#include "runtime/job/settings/table/foreign_settings.h"

#include <algorithm>

#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

namespace {

struct Family {
  bool changes_result;
  std::string_view reason;
  // Between spaces: `name`, or `name=neutral|values`.
  std::string_view members;
};

constexpr bool idle = false;
constexpr bool refused = true;

constexpr Family families[] = {
    {idle, "examples are tokenized ahead and read from a mapped file",
     "dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers "
     "dataloader_prefetch_factor dataloader_multiprocessing_context dataloader_in_order "
     "num_of_sequences chars_per_token remove_unused_columns dataset_num_proc "
     "dataset_batch_size "
     "preprocessing_num_workers overwrite_cache=false use_fast_tokenizer"},
    {idle, "the reference is always scored beforehand, in the micro-batches of training",
     "precompute_ref_log_probs precompute_ref_batch_size"},
    {idle, "batches hold no padding, and ranks get equally many tokens",
     "group_by_length=false length_column_name padding_free pad_to_multiple_of "
     "eval_packing=false"},
    {idle, "gradients are reduced layer by layer",
     "ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph "
     "ignore_bias_buffers=false fsdp_min_num_params fsdp_transformer_layer_cls_to_wrap"},
    {idle, "the launcher places and connects the ranks", "ddp_backend local_rank=-1 xpu_backend"},
    {idle, "the built-in kernels are always used",
     "torch_compile=false torch_compile_backend torch_compile_mode torchdynamo use_liger "
     "use_liger_kernel=false liger_kernel_config attn_implementation use_flash_attn "
     "use_flash_attention_2=false use_cache "
     "use_ipex=false jit_mode_eval=false fp16_opt_level fp16_backend "
     "half_precision_backend use_reentrant"},
    {idle, "checkpointing runs whole layers again, with the same dropout",
     "gradient_checkpointing_kwargs.use_reentrant gradient_checkpointing_kwargs.every_n_layers=1 "
     "gradient_checkpointing_kwargs.offload=false gradient_checkpointing_kwargs.debug=false "
     "gradient_checkpointing_kwargs.preserve_rng_state=true "
     "gradient_checkpointing_kwargs.determinism_check gradient_checkpointing_kwargs.early_stop"},
    {idle, "memory is planned before the run; see `xlaunch plan`",
     "auto_find_batch_size=false torch_empty_cache_steps skip_memory_metrics low_cpu_mem_usage "
     "activation_offloading=false"},
    {idle, "metrics go to metrics.jsonl",
     "trackio_space_id trackio_bucket_id "
     "trackio_static_space_id log_level log_level_replica log_on_each_node disable_tqdm=false "
     "logging_nan_inf_filter include_tokens_per_second include_num_input_tokens_seen"},
    {idle, "the result alone is uploaded, once it is trained", "hub_strategy=end hub_always_push"},
    {idle, "held-out data gets its loss measured, before, during and after training",
     "eval_on_start=true prediction_loss_only=true "
     "eval_accumulation_steps eval_do_concat_batches eval_use_gather_object batch_eval_metrics "
     "include_for_metrics include_inputs_for_metrics use_legacy_prediction_loop"},
    {idle, "a checkpoint holds all that resuming needs, and SIGTERM saves one",
     "enable_jit_checkpoint restore_callback_states_from_checkpoint"},
    {idle, "quantised weights are sharded as bytes", "bnb_4bit_quant_storage"},
    {idle, "the built-in sampler uses the trainer's own weights",
     "use_vllm=false vllm_mode vllm_model_impl vllm_enable_sleep_mode vllm_server_base_url "
     "vllm_server_host vllm_server_port vllm_server_timeout vllm_group_port "
     "vllm_gpu_memory_utilization vllm_max_model_length vllm_tensor_parallel_size "
     "vllm_importance_sampling_correction vllm_importance_sampling_mode "
     "vllm_importance_sampling_clip_max vllm_importance_sampling_clip_min "
     "vllm_importance_sampling_cap cache_implementation use_transformers_paged=false "
     "use_transformers_continuous_batching transformers_continuous_batching_config"},
    {idle, "a few completions go to completions.jsonl", "log_multimodal log_unique_prompts=false"},
    {idle, "activations are never quantised", "llm_int8_threshold"},

    {refused, "name the repository with --hub_model_id",
     "push_to_hub_model_id push_to_hub_organization"},
    {refused, "leave it out, and name the test data in --eval_data_path to get its loss",
     "do_predict=false"},
    {refused, "give the Hub's token in HF_TOKEN or by `hf auth login`",
     "use_auth_token=true|false"},
    {refused, "weights are always saved as safetensors, so leave it out", "save_safetensors=true"},
    {refused, "a checkpoint holds the optimizer too, so leave it out and use --save_total_limit",
     "save_only_model=false"},
    {refused, "leave it out, and give an --output_dir that all nodes share",
     "save_on_each_node=false"},
    {refused,
     "leave it out; on the CPU, --strategy and --micro_batch_tokens make a run repeat bit for bit",
     "full_determinism=false"},
    {refused, "leave it out; rows that hold input_ids and labels are learnt as they are",
     "dataset_kwargs.skip_prepare_dataset=false dataset_kwargs.add_special_tokens=true "
     "dataset_kwargs.append_concat_token=true label_names=labels"},
    {refused, "the adapters are plain LoRA, so leave it out",
     "lora_bias=false init_lora_weights=true"},
    {refused, "the loss is cross-entropy over the update's target tokens, so leave it out",
     "label_smoothing_factor=0 neftune_noise_alpha=0 "
     "average_tokens_across_devices=true past_index=-1"},
    {refused, "the optimizers are AdamW, Muon and SGD, so leave it out",
     "adafactor=false optim_args optim_target_modules"},
    {refused, "the best model is the one with the lowest held-out loss, so leave it out",
     "metric_for_best_model=loss|eval_loss greater_is_better=false"},
    {refused, "the reference stays the model as it was at the start, so leave it out",
     "sync_ref_model=false ref_model_mixup_alpha=0.6 ref_model_sync_steps=512"},
    {refused, "DPO compares the plain log-probabilities of whole answers, so leave it out",
     "ld_alpha f_divergence_type=reverse_kl f_alpha_divergence_coef=0.5 use_weighting=false "
     "discopop_tau=0.05"},
    {refused, "GRPO's loss has no entropy term and no further masks, so leave it out",
     "top_entropy_quantile=1 off_policy_mask_threshold entropy_coef=0 use_adaptive_entropy=false "
     "entropy_coef_min=0 entropy_coef_max=1 entropy_coef_delta=0.005 entropy_target=0.2"},
    {refused, "leave it out; --temperature, --top_p, --top_k and their like say how to sample",
     "generation_kwargs vllm_structured_outputs_regex"},
    {refused, "a completion is one turn, in which no tool is run, so leave it out",
     "max_tool_calling_iterations"},
    {refused, "the head computes in the model's precision, so leave it out",
     "cast_lm_head_to_fp32=false"},
    {refused, "leave it out, and upload completions.jsonl with `hf upload`",
     "log_completions_hub_repo"},
    {refused, "--packing keeps examples whole and apart, so leave it out", "packing_strategy=bfd"},
    {refused, "examples keep their beginning, so leave it out", "truncation_mode=keep_start"},
    {refused, "leave it out",
     "accelerator_config split_batches=false dispatch_batches=false model_init_kwargs "
     "teacher_model_init_kwargs "
     "use_mps_device=false tpu_num_cores tpu_metrics_debug=false mp_parameters ray_scope=last "
     "sharded_ddp=false debug=false"},
};

std::string_view name_in(std::string_view member) {
  return member.substr(0, member.find('='));
}

bool is_key_of(std::string_view mapping, std::string_view name) {
  return name.size() > mapping.size() && name.starts_with(mapping) && name[mapping.size()] == '.';
}

}  // namespace

bool ForeignSetting::is_neutral(std::string_view text) const {
  std::string word = to_lower(trim(text));
  // A list of one is that one.
  std::erase_if(word, [](char c) { return c == '[' || c == ']' || c == '"' || c == '\''; });
  // Python takes None for false.
  if (word == "none" || word == "null") return neutral_values != "true";
  if (word.empty() || word == "{}") return true;
  return std::ranges::any_of(pieces(neutral_values, '|'), [&](std::string_view neutral) {
    if (const auto number = parse_real(neutral)) return number == parse_real(word);
    if (const auto truth = parse_boolean(neutral)) return truth == parse_boolean(word);
    return neutral == word;
  });
}

std::optional<ForeignSetting> find_foreign_setting(std::string_view name) {
  if (name == "activation_checkpointing_kwargs") name = "gradient_checkpointing_kwargs";
  for (const Family& family : families) {
    for (const std::string_view member : pieces(family.members, ' ')) {
      if (is_key_of(name, name_in(member))) return ForeignSetting{.has_keys = true};
      if (name_in(member) != name) continue;
      return ForeignSetting{family.changes_result, family.reason,
                            member.substr(std::min(name.size() + 1, member.size()))};
    }
  }
  return std::nullopt;
}

std::vector<std::string> foreign_setting_names() {
  std::vector<std::string> names;
  for (const Family& family : families) {
    for (const std::string_view member : pieces(family.members, ' ')) {
      names.emplace_back(name_in(member));
    }
  }
  return names;
}

}  // namespace xlaunch
