// Reads FSDP's settings, of version 1 or 2, as transformers and accelerate spell them.

#include <algorithm>
#include <array>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/plan/readers.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {
namespace {

struct Sharding {
  std::string_view name;
  const char* strategy;
  bool within_node;
};

// FSDP 1 numbers these from 1.
constexpr std::array<Sharding, 5> shardings{{{"full_shard", "zero3", false},
                                             {"shard_grad_op", "zero2", false},
                                             {"no_shard", "ddp", false},
                                             {"hybrid_shard", "zero3", true},
                                             {"hybrid_shard_zero2", "zero2", true}}};

struct Wish {
  Sharding sharding;
  Key key;
};

const Sharding* find_sharding(std::string_view text) {
  std::string word = to_lower(trim(text));
  // As PyTorch spells them: ShardingStrategy._HYBRID_SHARD_ZERO2.
  for (const std::string_view start : {"shardingstrategy.", "_"}) {
    if (word.starts_with(start)) word.erase(0, start.size());
  }
  for (size_t i = 0; i < shardings.size(); ++i) {
    if (word == shardings[i].name || word == std::to_string(i + 1)) return &shardings[i];
  }
  return nullptr;
}

Wish wish_of(const Key& key, bool may_be_boolean) {
  const auto reshards = may_be_boolean ? parse_boolean(key.value) : std::nullopt;
  const Sharding* sharding = reshards ? &shardings[*reshards ? 0 : 1] : find_sharding(key.value);
  if (sharding == nullptr) {
    key.reject(fmt::format(
        "must be {}FULL_SHARD, SHARD_GRAD_OP, NO_SHARD, HYBRID_SHARD or HYBRID_SHARD_ZERO2, or "
        "1 to 5",
        may_be_boolean ? "true, false, " : ""));
  }
  return {*sharding, key};
}

class FsdpReader {
 public:
  explicit FsdpReader(LayeredSettings& settings) : settings_(settings) {}

  // "full_shard auto_wrap", a recipe's list of such words, or just "true".
  void read_options(const Key& options) {
    if (parse_boolean(options.value)) return;
    std::string words = to_lower(options.value);
    std::ranges::replace_if(
        words, [](char c) { return std::string_view("[]\"',").find(c) != std::string_view::npos; },
        ' ');
    std::optional<Wish> wish;
    for (const std::string& word : split_list(words, ' ')) {
      const Key key{{word, options.source}, options.layer};
      if (word == "offload") {
        offload(key);
      } else if (const Sharding* sharding = find_sharding(word)) {
        if (wish) options.reject("names two ways to shard; keep one");
        wish = {*sharding, key};
      } else if (word != "auto_wrap") {
        key.reject(
            "is no option of FSDP's; use full_shard, shard_grad_op, no_shard, hybrid_shard, "
            "hybrid_shard_zero2, offload or auto_wrap");
      }
    }
    if (wish) wishes_.push_back(*wish);
  }

  void read_keys(ConfigKeys keys) {
    if (const auto version = keys.take("version")) version_ = version->to_int(1, 2);
    const auto strategy = keys.take("sharding_strategy");
    const auto reshard = keys.take("reshard_after_forward");
    // Files that were converted between the versions hold both.
    const bool by_strategy = strategy && (!reshard || version_ == 1);
    if (strategy && reshard) {
      settings_.idle(by_strategy ? *reshard : *strategy, "it belongs to the other fsdp_version");
    }
    if (strategy || reshard) {
      wishes_.push_back(wish_of(by_strategy ? *strategy : *reshard, !by_strategy));
    }

    for (const char* name : {"offload_params", "cpu_offload"}) {
      if (const auto key = keys.take(name); key && key->to_bool()) offload(*key);
    }
    // Off, it leaves the matter to gradient_checkpointing.
    if (const auto key = keys.take("activation_checkpointing"); key && key->to_bool()) {
      settings_.offer("gradient_checkpointing", "true", *key);
    }
    for (const char* name : {"xla", "xla_fsdp_v2"}) {
      if (const auto key = keys.take(name); key && key->to_bool()) {
        settings_.object(*key, "is not implemented: TPUs are not supported; remove it");
      }
    }
    for (const char* name :
         {"auto_wrap_policy", "transformer_layer_cls_to_wrap", "transformer_cls_names_to_wrap",
          "min_num_params", "ignored_modules", "backward_prefetch", "backward_prefetch_policy",
          "forward_prefetch", "limit_all_gathers", "use_orig_params", "sync_module_states",
          "cpu_ram_efficient_loading", "state_dict_type", "final_state_dict_type",
          "activation_checkpointing_offload", "cpu_offload_pin_memory", "xla_fsdp_grad_ckpt",
          "xla_fsdp_settings"}) {
      settings_.idle(keys.take_section(name), "they tune FSDP's own engine");
    }
    settings_.object_to_rest(keys, "FSDP");
  }

  void finish(int local_workers) {
    std::ranges::stable_sort(wishes_, std::greater(), [](const Wish& w) { return w.key.layer; });
    if (const auto size = find_sharding_size(settings_)) {
      std::erase_if(wishes_, [&](const Wish& wish) {
        if (wish.sharding.name == "no_shard") settings_.announce_override(*size, wish.key);
        return wish.sharding.name == "no_shard";
      });
    }
    for (const Wish& wish : wishes_) settings_.offer("strategy", wish.sharding.strategy, wish.key);
    settings_.offer_default("strategy", "zero3", "FSDP's default");
    if (!wishes_.empty() && wishes_.front().sharding.within_node) {
      shard_within_node(wishes_.front(), local_workers);
    }
    // Weights leave the device only where they are sharded between uses.
    if (offload_ && settings_.is("strategy", "zero3")) {
      settings_.offer("offload_param", "cpu", *offload_);
    }
  }

 private:
  void offload(const Key& key) {
    if (settings_.offer("offload_optimizer", "cpu", key)) offload_ = key;
  }

  void shard_within_node(const Wish& wish, int local_workers) {
    if (settings_.is("strategy", "ddp") || settings_.find("dp_replicate_size")) return;
    const auto tensor = settings_.find("tp_size");
    const int shards = local_workers / (tensor ? tensor->to_int(1, 1 << 20) : 1);
    settings_.offer_default("dp_shard_size", std::to_string(std::max(shards, 1)), wish.key.source);
  }

  LayeredSettings& settings_;
  int version_ = 1;
  std::vector<Wish> wishes_;
  std::optional<Key> offload_;
};

}  // namespace

void read_fsdp(FsdpSources sources, int local_workers, LayeredSettings& settings) {
  FsdpReader reader(settings);
  if (sources.options) reader.read_options(*sources.options);
  reader.read_keys(std::move(sources.launch));
  if (sources.json) {
    ConfigKeys keys = ConfigKeys::read_json(*sources.json);
    keys.strip_prefix("fsdp_");
    reader.read_keys(std::move(keys));
  }
  reader.finish(local_workers);
}

}  // namespace xlaunch
