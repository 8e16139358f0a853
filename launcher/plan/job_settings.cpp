#include "launcher/plan/job_settings.h"

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/options/accelerate_env.h"
#include "launcher/options/accelerate_file.h"
#include "launcher/plan/readers.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {
namespace {

using Family = PassedSetting::Family;

ConfigKeys keys_of(const LaunchOptions& launch, Family family, std::string_view prefix = "") {
  Settings members;
  for (const PassedSetting& passed : passed_settings()) {
    const Setting* setting = find_setting(launch.training, passed.name);
    if (passed.family == family && setting != nullptr) members.emplace(passed.name, *setting);
  }
  return ConfigKeys::from_launch(members, prefix);
}

std::optional<Key> find_launch_key(const Settings& settings, std::string_view name) {
  const Setting* setting = find_setting(settings, name);
  return setting != nullptr ? std::optional(launch_key(*setting)) : std::nullopt;
}

// --use_fsdp, say, or the distributed_type that stands for it.
std::optional<Key> find_mode(const LaunchOptions& launch, const std::string& mode) {
  auto key = find_launch_key(launch.training, "use_" + mode);
  if (key && key->layer == Layer::accelerate_file) key->value = mode;
  return key;
}

// Scripts turn these off with an empty text, None or False.
std::optional<Key> unless_off(std::optional<Key> key) {
  if (!key) return key;
  const std::string word = to_lower(trim(key->value));
  const bool is_off = word.empty() || word == "none" || word == "[]" || word == "false";
  return is_off ? std::nullopt : key;
}

std::optional<Key> stronger_of(std::optional<Key> first, std::optional<Key> second) {
  return !first || (second && second->layer > first->layer) ? std::move(second) : std::move(first);
}

void object_to_other_engines(const LaunchOptions& launch, LayeredSettings& settings) {
  if (const Setting* megatron = find_setting(launch.training, "use_megatron_lm")) {
    settings.object(launch_key(*megatron),
                    "asks for Megatron-LM, which is not implemented; use FSDP and --tp_size");
  }
  if (launch.mixed_precision && launch.mixed_precision->value == "fp8") {
    settings.object(launch_key(*launch.mixed_precision),
                    "is not implemented; use --mixed_precision bf16");
  }
  const Setting* type = find_setting(launch.given, "distributed_type");
  const std::string name = type != nullptr ? to_lower(type->value) : "";
  if (name.starts_with("multi_") && name != "multi_gpu" && name != "multi_cpu" && !launch.cpu) {
    settings.object(launch_key(*type),
                    "asks for another vendor's devices; use MULTI_GPU, or add --cpu");
  }
}

// A relative path in accelerate's file is tried from the working folder, then from the file's.
std::optional<Key> find_deepspeed_file(ConfigKeys& keys, const LaunchOptions& launch) {
  auto key = unless_off(keys.take("deepspeed_config_file"));
  if (!key || key->layer != Layer::accelerate_file) return key;
  std::error_code ignored;
  const auto beside = launch.config_file->parent_path() / key->value;
  if (!std::filesystem::exists(key->value, ignored) && std::filesystem::exists(beside, ignored)) {
    key->value = beside;
  }
  return key;
}

void read_meshes(const LaunchOptions& launch, LayeredSettings& settings) {
  constexpr std::string_view prefix = "parallelism_config_";
  read_mesh_sizes(keys_of(launch, Family::parallelism, prefix), settings);
  if (const auto json = unless_off(settings.take("parallelism_config"))) {
    ConfigKeys keys = ConfigKeys::read_json(*json);
    keys.strip_prefix(prefix);
    read_mesh_sizes(std::move(keys), settings);
  }
}

// accelerate's MULTI_GPU and MULTI_CPU are plain data parallelism.
void read_plain_mode(const LaunchOptions& launch, LayeredSettings& settings) {
  const auto type = find_launch_key(launch.given, "distributed_type");
  if (!type || !to_lower(type->value).starts_with("multi_")) return;
  auto contrary = find_sharding_size(settings);
  if (!contrary && settings.is("offload_param", "cpu")) contrary = settings.find("offload_param");
  if (contrary) return settings.announce_override(*contrary, *type);
  settings.offer("strategy", "ddp", *type);
}

// accelerate passes over these without DeepSpeed, and the job would then train otherwise than they
// say.
void read_without_deepspeed(ConfigKeys& keys, LayeredSettings& settings) {
  constexpr const char* is_off = "DeepSpeed is off";
  for (const auto& [name, ours] :
       {std::pair{"gradient_accumulation_steps", "gradient_accumulation_steps"},
        {"gradient_clipping", "max_grad_norm"}}) {
    const auto key = unless_off(keys.take(name));
    if (!key) continue;
    if (key->layer == Layer::flag) {
      settings.offer(ours, *key);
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
    if (file->layer == Layer::flag) {
      settings.object(*file, "is read only under DeepSpeed; add --use_deepspeed, or remove it");
    } else {
      settings.idle(*file, is_off);
    }
  }
  settings.idle(keys.rest(), is_off);
}

void read_unread_keys(const LaunchOptions& launch, LayeredSettings& settings,
                      Objections& objections) {
  for (const auto& [name, key] : launch.given) {
    if (!name.starts_with(unread_key_prefix)) continue;
    const std::string path = name.substr(unread_key_prefix.size());
    if (key.value.empty()) {
      settings.idle(launch_key(key), "they tune another tool's engine");
    } else {
      objections.add(fmt::format("{} is not a key of accelerate's {}; {}", key.source,
                                 path.substr(0, path.find('.')), key.value));
    }
  }
}

void read_engine(const LaunchOptions& launch, LayeredSettings& settings) {
  ConfigKeys deepspeed_keys = keys_of(launch, Family::deepspeed);
  const auto named = unless_off(settings.take("deepspeed"));
  FsdpSources fsdp_sources{keys_of(launch, Family::fsdp, "fsdp_"),
                           unless_off(settings.take("fsdp")),
                           unless_off(settings.take("fsdp_config"))};
  auto deepspeed = stronger_of(named, find_mode(launch, "deepspeed"));
  auto fsdp = stronger_of(fsdp_sources.options, find_mode(launch, "fsdp"));
  if (deepspeed && fsdp) {
    if (deepspeed->layer == fsdp->layer) {
      refuse("{} and {} exclude each other; give one", deepspeed->source, fsdp->source);
    }
    auto& weaker = deepspeed->layer < fsdp->layer ? deepspeed : fsdp;
    settings.announce_override(*stronger_of(deepspeed, fsdp), *weaker);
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
      settings.announce_override(*json, json->source == named->source ? *inherited : *named);
    }
    read_deepspeed(std::move(deepspeed_keys), json, settings);
    return;
  }
  read_without_deepspeed(deepspeed_keys, settings);
  if (!fsdp) read_plain_mode(launch, settings);
}

}  // namespace

JobSettings resolve_job_settings(JobSettings given, const LaunchOptions& launch,
                                 Objections objections) {
  LayeredSettings settings(std::move(given), launch.logs.quiet, objections);
  read_unread_keys(launch, settings, objections);
  object_to_other_engines(launch, settings);
  if (const auto& precision = launch.mixed_precision) {
    objections.attempt([&] { settings.offer_precision(precision->value, launch_key(*precision)); });
  }
  objections.attempt([&] { read_meshes(launch, settings); });
  objections.attempt([&] { read_engine(launch, settings); });

  ConfigKeys dynamo = keys_of(launch, Family::dynamo);
  if (const auto backend = dynamo.take("dynamo_backend");
      backend && parse_boolean(backend->value) != false) {
    settings.idle(*backend, "the built-in kernels are always used");
  }
  settings.idle(dynamo.rest(), "the built-in kernels are always used");
  settings.idle(keys_of(launch, Family::fp8).rest(), "fp8 is off");
  settings.idle(keys_of(launch, Family::megatron).rest(), "Megatron-LM is off");
  return settings.finish();
}

}  // namespace xlaunch
