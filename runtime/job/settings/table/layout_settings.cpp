#include "runtime/job/settings/table/layout_settings.h"

namespace xlaunch {

namespace {

using namespace field;

constexpr int64_t most_ranks = 1 << 20;

Field offload(bool& target) {
  return choice(target, {{"none", false}, {"cpu", true}});
}

Field layer_count(std::optional<int64_t>& target) {
  return {Field::Kind::text, "N|all", "a number of layers, or all",
          [&target](std::string_view text) {
            target = text == "all" ? all_layers : parse_integer(text);
            return target >= 0;
          }};
}

}  // namespace

SettingGroup layout_settings(JobSpec& job) {
  LayoutSpec& layout = job.layout;
  return {
      "Layout",
      {
          {{"strategy"},
           choice(layout.strategy, {{"auto", std::nullopt},
                                    {"ddp", Strategy::ddp},
                                    {"zero1", Strategy::zero1},
                                    {"zero2", Strategy::zero2},
                                    {"zero3", Strategy::zero3}}),
           "auto",
           "What is sharded; auto takes the fastest that fits"},
          {{"dp_replicate_size"},
           integer(layout.replicate, 1, most_ranks),
           "",
           "Replicas of the model"},
          {{"dp_shard_size"},
           integer(layout.shard, 1, most_ranks),
           "",
           "Ranks that share one replica's state"},
          {{"tp_size"}, integer(layout.tensor, 1, most_ranks), "1", "Ranks that split each layer"},
          {{"ep_size"},
           integer(layout.expert, 1, most_ranks),
           "1",
           "Data ranks that each layer's experts are spread over"},
          {{"cp_size"},
           integer(layout.context, 1, most_ranks),
           "1",
           "Data ranks that split each row among them"},
          {{"gradient_checkpointing", "activation_checkpointing"},
           boolean(layout.recompute),
           "false",
           "Recompute layers' activations instead of keeping them, as far as memory is short"},
          {{"recomputed_layers"},
           layer_count(layout.recomputed_layers),
           "",
           "How many layers that is, instead of a number chosen from the free memory"},
          {{"remake_activations"},
           boolean(layout.remake),
           "",
           "Compute the outputs of norms and of the MLP's activation again instead of keeping "
           "them; by default, only if memory is short"},
          {{"tile_tokens"},
           integer(layout.tile_tokens, 0, 1 << 30),
           "",
           "The most tokens that a layer's MLP and its norms take at a time, or 0 for all; by "
           "default 4096 on a CPU and 16384 on a GPU"},
          {{"offload_activations"},
           boolean(layout.offload_activations),
           "false",
           "Keep the inputs of recomputed layers on the host, or from a CPU on the local disk; "
           "needs gradient_checkpointing"},
          {{"offload_optimizer"},
           offload(layout.offload_optimizer),
           "none",
           "Keep master weights and optimizer state on the host"},
          {{"offload_param"},
           offload(layout.offload_param),
           "none",
           "Keep weights on the host between uses; needs zero3"},
          {{"reduce_dtype"},
           choice(layout.reduces_in_fp32, {{"auto", false}, {"fp32", true}}),
           "auto",
           "How gradients travel between ranks; auto is bf16 over a network or PCIe under 16-bit "
           "precision, and else fp32"},
          {{"skip_memory_check"},
           boolean(layout.skip_memory_check),
           "false",
           "Start even if the plan says that the job does not fit"},
          {{"use_cpu", "no_cuda"}, boolean(job.use_cpu), "false", "The same as --cpu"},
          {{"ddp_timeout"},
           integer(job.collective_timeout_seconds, 1, 1 << 20),
           "1800",
           "Seconds that a rank waits for its peers"},
      }};
}

}  // namespace xlaunch
