#include "runtime/job/import/accelerate.h"

#include <algorithm>
#include <array>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "runtime/job/import/accelerate_file.h"
#include "runtime/job/import/accelerate_keys.h"
#include "runtime/job/import/readers.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {
namespace {

// Without the `prefix` that all names of the family begin with.
ConfigKeys family_keys(const LaunchSettings& launch, PassedSetting::Family family,
                       std::string_view prefix = "") {
  Settings members;
  for (const PassedSetting& passed : passed_settings()) {
    const Setting* setting = find_setting(launch.given, passed.name);
    if (passed.family != family || setting == nullptr) continue;
    members.emplace(passed.name.substr(prefix.size()), *setting);
  }
  return ConfigKeys(std::move(members));
}

// --use_fsdp, say, or the distributed_type that stands for it.
std::optional<Setting> find_mode(const LaunchSettings& launch, const std::string& mode) {
  if (!is_switched_on(launch.given, "use_" + mode)) return std::nullopt;
  Setting key = launch.given.at("use_" + mode);
  if (key.origin == Setting::Origin::accelerate_file) key.value = mode;
  return key;
}

// Scripts turn these off with an empty text, None or False.
std::optional<Setting> unless_off(std::optional<Setting> key) {
  if (!key) return key;
  const std::string word = to_lower(trim(key->value));
  const bool is_off = word.empty() || word == "none" || word == "[]" || word == "false";
  return is_off ? std::nullopt : key;
}

std::optional<Setting> stronger_of(std::optional<Setting> first, std::optional<Setting> second) {
  return !first || (second && second->origin > first->origin) ? std::move(second)
                                                              : std::move(first);
}

void object_to_other_engines(const LaunchSettings& launch, Import& settings) {
  if (is_switched_on(launch.given, "use_megatron_lm")) {
    settings.object(launch.given.at("use_megatron_lm"),
                    "asks for Megatron-LM, which is not implemented; use FSDP and --tp_size");
  }
  const Setting* type = find_setting(launch.given, "distributed_type");
  const std::string name = type != nullptr ? to_lower(type->value) : "";
  if (name.starts_with("multi_") && name != "multi_gpu" && name != "multi_cpu" &&
      !is_switched_on(launch.given, "cpu")) {
    settings.object(*type, "asks for another vendor's devices; use MULTI_GPU, or add --cpu");
  }
}

void read_mixed_precision(const LaunchSettings& launch, Import& settings) {
  const Setting* key = find_setting(launch.given, "mixed_precision");
  if (key == nullptr) return;
  const std::string precision = to_lower(trim(key->value));
  if (precision == "fp8") settings.object(*key, "is not implemented; use --mixed_precision bf16");
  settings.offer_precision(precision, *key);
}

// A relative path in accelerate's file is tried from the working folder, then from the file's.
std::optional<Setting> find_deepspeed_file(ConfigKeys& keys, const LaunchSettings& launch) {
  auto key = unless_off(keys.take("deepspeed_config_file"));
  if (!key || key->origin != Setting::Origin::accelerate_file) return key;
  const auto beside = launch.accelerate_file->parent_path() / key->value;
  if (!is_there(key->value) && is_there(beside)) key->value = beside;
  return key;
}

// accelerate's parallelism_config.
void read_mesh_sizes(ConfigKeys keys, Import& settings) {
  constexpr int most_ranks = 1 << 20;
  const auto size_of = [](const std::optional<Setting>& size) -> int64_t {
    return size ? size->to_int(1, most_ranks) : 1;
  };
  for (const char* name :
       {"cp_backend", "cp_comm_strategy", "cp_handler", "sp_backend", "sp_handler", "sp_seq_length",
        "sp_seq_length_is_variable", "sp_attn_implementation"}) {
    settings.idle(keys.take_section(name), "rows of any length are split in one way, by cp_size");
  }

  constexpr std::array names{"dp_replicate_size", "dp_shard_size", "tp_size", "cp_size"};
  std::array<std::optional<Setting>, names.size()> sizes;
  std::ranges::transform(names, sizes.begin(), [&](const char* name) { return keys.take(name); });
  auto& [replicate, shard, tensor, context] = sizes;
  if (const auto sequence = keys.take("sp_size"); size_of(sequence) > 1) {
    if (size_of(context) > 1) {
      settings.object(*sequence, "splits rows as cp_size does; set one to 1");
    }
    context = sequence;
  }
  settings.object_to_rest(keys, "ParallelismConfig");
  // accelerate shards over a row's ranks too, but leaves them out of its dp_shard_size.
  if (shard) shard->value = std::to_string(size_of(shard) * size_of(context));
  // Sizes that are all 1 are accelerate's way to give no mesh.
  if (std::ranges::all_of(sizes, [&](const auto& size) { return size_of(size) == 1; })) return;
  if (size_of(context) == 1) context.reset();
  for (size_t i = 0; i < names.size(); ++i) settings.offer(names[i], sizes[i]);
}

void read_meshes(const LaunchSettings& launch, Import& settings) {
  constexpr std::string_view prefix = "parallelism_config_";
  read_mesh_sizes(family_keys(launch, PassedSetting::Family::parallelism, prefix), settings);
  if (const auto json = unless_off(settings.take("parallelism_config"))) {
    ConfigKeys keys = ConfigKeys::read_json(*json);
    keys.strip_prefix(prefix);
    read_mesh_sizes(std::move(keys), settings);
  }
}

// accelerate's MULTI_GPU and MULTI_CPU are plain data parallelism.
void read_plain_mode(const LaunchSettings& launch, Import& settings) {
  const Setting* type = find_setting(launch.given, "distributed_type");
  if (type == nullptr || !to_lower(type->value).starts_with("multi_")) return;
  auto contrary = settings.sharding_size();
  if (!contrary && settings.is("offload_param", "cpu")) contrary = settings.find("offload_param");
  if (contrary) return settings.note_override(*contrary, *type);
  settings.offer("strategy", "ddp", *type);
}

// accelerate ignores these keys when DeepSpeed is off. xlaunch applies or refuses each of them.
void read_without_deepspeed(ConfigKeys& keys, Import& settings) {
  constexpr const char* is_off = "DeepSpeed is off";
  for (const auto& [name, ours] :
       {std::pair{"gradient_accumulation_steps", "gradient_accumulation_steps"},
        {"gradient_clipping", "max_grad_norm"}}) {
    const auto key = unless_off(keys.take(name));
    if (!key) continue;
    if (key->origin == Setting::Origin::flag) {
      settings.offer(ours, key);
    } else if (settings.find(ours) || parse_real(key->value) == 1) {  // the default of both
      settings.idle(*key, is_off);
    } else {
      settings.object(*key, fmt::format("counts only under DeepSpeed, which is off; give --{}, or "
                                        "remove the key",
                                        ours));
    }
  }
  if (const auto file = unless_off(keys.take("deepspeed_config_file"))) {
    // A YAML file that names one also says, by its distributed_type, that it is not to be used.
    if (file->origin == Setting::Origin::flag) {
      settings.object(*file, "is read only under DeepSpeed; add --use_deepspeed, or remove it");
    } else {
      settings.idle(*file, is_off);
    }
  }
  settings.idle(keys.rest(), is_off);
}

void read_unread_keys(const LaunchSettings& launch, Import& settings, Objections& objections) {
  for (const auto& [name, key] : launch.given) {
    if (!name.starts_with(unread_key_prefix)) continue;
    const std::string path = name.substr(unread_key_prefix.size());
    if (key.value.empty()) {
      settings.idle(key, "they tune another tool's engine");
    } else {
      objections.add(fmt::format("{} is not a key of accelerate's {}; {}", key.source,
                                 path.substr(0, path.find('.')), key.value));
    }
  }
}

void read_engine(const LaunchSettings& launch, Import& settings) {
  ConfigKeys deepspeed_keys = family_keys(launch, PassedSetting::Family::deepspeed);
  const auto named = unless_off(settings.take("deepspeed"));
  FsdpSources fsdp_sources{family_keys(launch, PassedSetting::Family::fsdp, "fsdp_"),
                           unless_off(settings.take("fsdp")),
                           unless_off(settings.take("fsdp_config"))};
  auto deepspeed = stronger_of(named, find_mode(launch, "deepspeed"));
  auto fsdp = stronger_of(fsdp_sources.options, find_mode(launch, "fsdp"));
  if (deepspeed && fsdp) {
    if (deepspeed->origin == fsdp->origin) {
      refuse("{} and {} exclude each other; give one", deepspeed->source, fsdp->source);
    }
    auto& weaker = deepspeed->origin < fsdp->origin ? deepspeed : fsdp;
    settings.note_override(*stronger_of(deepspeed, fsdp), *weaker);
    weaker.reset();
  }

  if (fsdp) {
    read_fsdp(std::move(fsdp_sources), launch.local_workers, settings);
  } else {
    settings.idle(fsdp_sources.launch.rest(), "FSDP is off");
    if (fsdp_sources.json) settings.idle(*fsdp_sources.json, "FSDP is off");
  }
  if (deepspeed) {
    const auto inherited = find_deepspeed_file(deepspeed_keys, launch);
    const auto json = stronger_of(named, inherited);
    if (named && inherited && named->value != inherited->value) {
      settings.note_override(*json, json->source == named->source ? *inherited : *named);
    }
    read_deepspeed(std::move(deepspeed_keys), json, settings);
    return;
  }
  read_without_deepspeed(deepspeed_keys, settings);
  if (!fsdp) read_plain_mode(launch, settings);
}

}  // namespace

JobSettings import_settings(JobSettings given, const LaunchSettings& launch,
                            Objections objections) {
  Import settings(std::move(given), launch.quiet, objections);
  read_unread_keys(launch, settings, objections);
  object_to_other_engines(launch, settings);
  objections.attempt([&] { read_mixed_precision(launch, settings); });
  objections.attempt([&] { read_meshes(launch, settings); });
  objections.attempt([&] { read_engine(launch, settings); });

  ConfigKeys dynamo = family_keys(launch, PassedSetting::Family::dynamo);
  if (const auto backend = dynamo.take("dynamo_backend");
      backend && parse_boolean(backend->value) != false) {
    settings.idle(*backend, "the built-in kernels are always used");
  }
  settings.idle(dynamo.rest(), "the built-in kernels are always used");
  settings.idle(family_keys(launch, PassedSetting::Family::fp8).rest(), "fp8 is off");
  settings.idle(family_keys(launch, PassedSetting::Family::megatron).rest(), "Megatron-LM is off");
  return settings.finish();
}

}  // namespace xlaunch
