// The keys of a DeepSpeed config that stand for no setting of ours.

#include "launcher/plan/deepspeed_keys.h"

#include "env/error.h"
#include "runtime/spec/setting.h"

namespace xlaunch {
namespace {

// Paths under a prefix, between spaces. A path covers all the keys below it.
struct Paths {
  std::string_view prefix;
  std::string_view names;
};

// On, each of these would change the result.
constexpr Paths features[] = {
    {"",
     "amp.enabled curriculum_learning.enabled data_efficiency.enabled elasticity.enabled "
     "progressive_layer_drop.enabled eigenvalue.enabled quantize_training.enabled "
     "sparse_attention weight_quantization expert_parallel"},
    {"zero_optimization.",
     "zero_quantized_weights zero_quantized_nontrainable_weights zero_quantized_gradients "
     "zeropp_loco_param zenflow"},
};

constexpr Paths tuning[] = {
    {"",
     "steps_per_print wall_clock_breakdown memory_breakdown dump_state log_level timers "
     "flops_profiler comms_logger tensorboard wandb comet csv_monitor autotuning compile aio "
     "activation_checkpointing checkpoint nebula datastates data_types "
     "seq_parallel_communication_data_type prescale_gradients gradient_predivide_factor "
     "sparse_gradients disable_allgather disable_python_gc graph_harvesting fp32_allreduce "
     "zero_allow_untested_optimizer zero_force_ds_cpu_optimizer managed_gradient_accumulation "
     "use_data_before_expert_parallelism use_node_local_storage vocabulary_size hybrid_engine "
     "pipeline tensor_parallel torch_autocast amp curriculum_learning data_efficiency elasticity "
     "progressive_layer_drop eigenvalue quantize_training compression_training "
     "optimizer.legacy_fusion"},
    {"fp16.", "auto_cast opt_level fp16_scale_tolerance fp16_master_weights_and_grads"},
    {"bf16.",
     "immediate_grad_update check_grad_overflow check_overflow bf16_master_weights_and_grads"},
    {"zero_optimization.",
     "contiguous_gradients reduce_scatter reduce_bucket_size use_multi_rank_bucket_allreduce "
     "allgather_partitions allgather_bucket_size overlap_comm compute_grad_norm "
     "retain_gpu_grad_partition_until_step load_from_fp32_weights elastic_checkpoint reflow "
     "sub_group_size cpu_offload_use_pin_memory ignore_unused_parameters legacy_stage1 "
     "round_robin_gradients parameter_alignment zero_hpz_partition_size memory_efficient_linear "
     "mics_hierarchical_params_gather pipeline_loading_checkpoint override_module_apply "
     "log_trace_cache_warnings enable_sanity_checks save_muon_momentum_buffer_in_memory "
     "overlap_events find_unused_parameters leaf_module grad_hooks "
     "stage3_gather_fp16_weights_on_model_save"},
    {"zero_optimization.offload_param.",
     "pin_memory nvme_path buffer_count buffer_size max_in_cpu"},
    {"zero_optimization.offload_optimizer.",
     "pin_memory nvme_path buffer_count pipeline_read pipeline_write fast_init ratio super_offload "
     "cpuadam_cores_perc pipeline"},
};

// Each with or without "stage3_".
constexpr std::string_view stage3_tuning =
    "prefetch_bucket_size param_persistence_threshold model_persistence_threshold "
    "max_live_parameters max_reuse_distance gather_16bit_weights_on_model_save "
    "module_granularity_threshold use_all_reduce_for_fetch_params allgather_sequential";

ConfigKeys::Entries take_all(ConfigKeys& keys, const Paths& paths) {
  ConfigKeys::Entries taken;
  for (const std::string& name : split_list(paths.names, ' ')) {
    taken.merge(keys.take_section(std::string(paths.prefix) + name));
  }
  return taken;
}

void refuse_features(ConfigKeys& keys) {
  constexpr std::string_view complaint =
      "would change the result and is not implemented; remove it";
  for (const Paths& paths : features) {
    for (const auto& [path, key] : take_all(keys, paths)) {
      if (parse_boolean(key.value) != false) key.reject(complaint);
    }
  }
  // Its many techniques each have a switch, somewhere below.
  for (const auto& [path, key] : ConfigKeys(keys).take_section("compression_training")) {
    if (path.ends_with(".enabled") && parse_boolean(key.value) != false) key.reject(complaint);
  }
  for (const auto& [path, usual] :
       {std::pair{"gradient_allreduce_op", "mean"}, {"sequence_parallel_size", "1"}}) {
    if (const auto key = keys.take(path); key && key->value != usual) key->reject(complaint);
  }
}

// DeepSpeed checks the keys of these sections, and passes over any other that it does not know.
bool is_checked(std::string_view path) {
  return path.starts_with("zero_optimization.") || path.starts_with("optimizer") ||
         path.starts_with("scheduler");
}

}  // namespace

void dispose_of_other_keys(ConfigKeys& keys, LayeredSettings& settings) {
  refuse_features(keys);
  for (const Paths& paths : tuning) settings.idle(take_all(keys, paths), tunes_deepspeed);
  for (const char* prefix : {"zero_optimization.", "zero_optimization.stage3_"}) {
    settings.idle(take_all(keys, {prefix, stage3_tuning}), tunes_deepspeed);
  }

  ConfigKeys unknown = keys;
  for (const auto& [path, key] : keys.rest()) {
    const bool is_comment = path.starts_with('_') || path.find("._") != std::string::npos;
    if (path == "fp16" || path == "bf16") key.reject(R"(must be a section: {"enabled": true})");
    if (!is_comment && (is_checked(path) || keys.closest_path(path))) continue;
    unknown.take(path);
    if (!is_comment) settings.idle(key, "DeepSpeed does not know them either");
  }
  unknown.refuse_rest("DeepSpeed");
}

}  // namespace xlaunch
