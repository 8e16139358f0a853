#include "runtime/job/import/accelerate_file.h"

#include <fmt/ranges.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <sstream>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/import/accelerate_keys.h"

namespace xlaunch {
namespace {

constexpr size_t accelerate_limit_bytes = size_t{256} << 10;
constexpr size_t most_unknown_named = 20;

constexpr std::string_view flag_keys =
    "mixed_precision debug num_processes num_machines machine_rank main_process_ip "
    "main_process_port gpu_ids rdzv_backend dynamo_backend enable_cpu_affinity";
constexpr std::string_view section_keys =
    "fsdp_config deepspeed_config parallelism_config megatron_lm_config fp8_config dynamo_config "
    "mpirun_config ipex_config";
constexpr std::string_view translated_keys = "distributed_type compute_environment use_cpu fp16";
// accelerate writes these into every file, and reads them only for TPUs or not at all.
constexpr std::string_view inert_keys =
    "same_network main_training_function downcast_bf16 tpu_name tpu_zone tpu_vm tpu_env "
    "tpu_use_cluster tpu_use_sudo commands command_file";

// Keys of a section that are no flags: accelerate writes them, or the section's own tool reads
// them.
constexpr std::string_view tuning_keys =
    "ipex_config.ipex ipex_config.use_xpu ipex_config.ipex_enabled ipex_config.xpu_enabled "
    "mpirun_config.mpirun_ccl fp8_config.amax_history_length fp8_config.amax_compute_algorithm "
    "fp8_config.opt_level fp8_config.optimization_level fsdp_config.fsdp_limit_all_gathers "
    "deepspeed_config.seq_parallel_communication_data_type";

// The section of the file that holds the setting.
std::string_view section_of(const PassedSetting& setting) {
  switch (setting.family) {
    case PassedSetting::Family::dynamo: return "dynamo_config";
    case PassedSetting::Family::fsdp: return "fsdp_config";
    case PassedSetting::Family::deepspeed: return "deepspeed_config";
    case PassedSetting::Family::parallelism: return "parallelism_config";
    case PassedSetting::Family::fp8: return "fp8_config";
    case PassedSetting::Family::megatron: break;
  }
  return "megatron_lm_config";
}

// The key of `section` that `key` misspells, with or without the words that those begin with.
std::optional<std::string> closest_in_section(const std::string& section, const std::string& key) {
  std::vector<std::string> known;
  for (const PassedSetting& setting : passed_settings()) {
    if (section_of(setting) == section) known.emplace_back(setting.name);
  }
  if (auto close = closest_word(key, known)) return close;
  for (const std::string& start :
       {section + "_", section.substr(0, section.rfind('_') + 1), std::string("zero_")}) {
    std::vector<std::string> ends;
    for (const std::string& name : known) {
      if (name.starts_with(start)) ends.push_back(name.substr(start.size()));
    }
    if (const auto close = closest_word(key, ends)) return start + *close;
  }
  return std::nullopt;
}

std::string remedy_for(const std::string& section, const std::string& key) {
  for (const PassedSetting& setting : passed_settings()) {
    if (setting.name == key) return fmt::format("move it under `{}:`", section_of(setting));
  }
  if (const auto close = closest_in_section(section, key)) {
    return fmt::format("did you mean {}?", *close);
  }
  if (is_listed(key, flag_keys)) return "remove its indent";
  return section == "deepspeed_config"
             ? "DeepSpeed's own keys belong in the file that deepspeed_config_file names"
             : "remove it";
}

class AccelerateReader {
 public:
  AccelerateReader(const fs::path& path, std::span<const SettingRow> flags)
      : path_(path.string()), flags_(flags) {}

  Settings read(const YAML::Node& document) {
    if (!document.IsMap()) {
      refuse("{}: holds no `key: value` lines; `accelerate config` writes such a file", path_);
    }
    for_each_entry(document, [&](const std::string& key, const YAML::Node& value) {
      if (is_listed(key, section_keys)) return read_section(key, value);
      if (is_listed(key, flag_keys) || is_listed(key, translated_keys)) return store(key, value);
      if (!is_listed(key, inert_keys) && unknown_.size() < most_unknown_named) {
        unknown_.push_back(describe_unknown(key));
      }
    });
    // SageMaker's files have keys of their own, so name the cause before any of those.
    if (const auto place = take("compute_environment");
        place && to_lower(place->value) != "local_machine") {
      place->reject("cannot be honoured; use `accelerate launch` for SageMaker, or LOCAL_MACHINE");
    }
    if (!unknown_.empty()) refuse("{}", fmt::join(unknown_, " | "));
    translate();
    return std::move(settings_);
  }

 private:
  template <class Visit>
  void for_each_entry(const YAML::Node& map, Visit visit) {
    std::map<std::string, YAML::Node> seen;
    for (const auto& entry : map) {
      const std::string& key = entry.first.Scalar();
      source_ = fmt::format("{}:{}: {:.80}", path_, entry.first.Mark().line + 1, key);
      const auto [earlier, is_new] = seen.emplace(key, entry.second);
      if (!is_new && earlier->second.Scalar() != entry.second.Scalar()) {
        notice("{} is given twice; the later value counts", source_);
      }
      visit(key, entry.second);
    }
  }

  std::string describe_unknown(const std::string& key) const {
    for (const PassedSetting& setting : passed_settings()) {
      if (setting.name != key) continue;
      return fmt::format("{} belongs under `{}:`; indent it there", source_, section_of(setting));
    }
    const std::string known =
        fmt::format("{} {} {} {}", flag_keys, section_keys, translated_keys, inert_keys);
    const auto close = closest_word(key, split_list(known, ' '));
    return fmt::format("{} is not a key of accelerate's; {}", source_,
                       close ? fmt::format("did you mean {}?", *close) : "remove it");
  }

  void keep_unread(const std::string& section, const std::string& key) {
    const std::string path = fmt::format("{}.{:.80}", section, key);
    settings_[std::string(unread_key_prefix) + path] = {
        is_listed(path, tuning_keys) ? "" : remedy_for(section, key), source_,
        Setting::Origin::accelerate_file};
  }

  void store(const std::string& name, const YAML::Node& value) {
    if (value.IsNull()) return;
    std::vector<std::string> items;
    if (value.IsScalar()) items.emplace_back(trim(value.Scalar()));
    for (size_t index = 0; value.IsSequence() && index < value.size(); ++index) {
      if (!value[index].IsScalar()) refuse("{} holds a nested list; give plain values", source_);
      items.push_back(value[index].Scalar());
    }
    if (value.IsMap()) {
      refuse("{} holds a section where a value belongs; check the indent", source_);
    }
    const std::string text = fmt::format("{}", fmt::join(items, ","));
    if (!text.empty()) settings_[name] = {text, source_, Setting::Origin::accelerate_file};
  }

  void read_section(const std::string& section, const YAML::Node& entries) {
    if (entries.IsNull()) return;
    if (!entries.IsMap()) refuse("{} must hold indented `key: value` lines, or {{}}", source_);
    if (entries.size() == 0) return;
    Setting keys{"", source_, Setting::Origin::accelerate_file};
    const std::string prefix = section.substr(0, section.find('_') + 1);
    for_each_entry(entries, [&](const std::string& key, const YAML::Node& value) {
      keys.value += (keys.value.empty() ? "" : ",") + key;
      // accelerate gives every key of these sections the section's prefix.
      const bool adds_prefix = !key.starts_with(prefix) &&
                               (prefix == "fsdp_" || prefix == "fp8_" || prefix == "dynamo_");
      std::string name =
          adds_prefix || find_row(flags_, prefix + key) != nullptr ? prefix + key : key;
      if (name == "fsdp_backward_prefetch_policy") name = "fsdp_backward_prefetch";
      const SettingRow* flag = find_row(flags_, name);
      if (flag == nullptr || flag->name() != name || flag->peer == SettingRow::Peer::train ||
          name == "engine") {
        return keep_unread(section, key);
      }
      if (!flag->refusal.empty() && !value.IsNull()) {
        refuse("{} cannot be honoured: {}", source_, flag->refusal);
      }
      store(name, value);
    });
    if (section == "deepspeed_config") settings_[section] = keys;
    if (section == "parallelism_config") switch_on("use_parallelism_config", keys);
  }

  std::optional<Setting> take(const char* name) {
    auto node = settings_.extract(name);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  void switch_on(const char* name, const Setting& cause) {
    settings_[name] = {"true", cause.source, Setting::Origin::accelerate_file};
  }

  void translate() {
    // A YAML library that loads and saves the file makes `false` of an unquoted `no`.
    for (const char* name : {"distributed_type", "mixed_precision", "dynamo_backend"}) {
      const auto entry = settings_.find(name);
      if (entry != settings_.end() && to_lower(entry->second.value) == "false") {
        entry->second.value = "no";
      }
    }
    // Python's None, written as a word.
    for (const char* name :
         {"mixed_precision", "main_process_ip", "main_process_port", "gpu_ids"}) {
      const Setting* setting = find_setting(settings_, name);
      if (setting != nullptr && setting->value == "None") take(name);
    }
    const auto type = take("distributed_type");
    if (!type) refuse("{}: has no distributed_type; add one, such as MULTI_GPU or 'NO'", path_);
    const std::string mode = to_lower(type->value);
    if (mode == "xla" || mode == "tpu") type->reject("cannot be honoured; use `accelerate launch`");
    type->to_choice({"NO", "MULTI_CPU", "MULTI_GPU", "FSDP", "DEEPSPEED", "MEGATRON_LM",
                     "MULTI_XPU", "MULTI_NPU", "MULTI_MLU", "MULTI_MUSA", "MULTI_SDAA", "MULTI_HPU",
                     "MULTI_NEURON"});
    if (mode.starts_with("multi_")) settings_["distributed_type"] = *type;
    const auto use_cpu = take("use_cpu");
    if (use_cpu && use_cpu->to_bool()) switch_on("cpu", *use_cpu);
    if (mode == "no") {
      settings_.try_emplace("num_processes",
                            Setting{"1", type->source, Setting::Origin::accelerate_file});
    } else if (mode == "multi_cpu") {
      switch_on("cpu", *type);
    } else {
      switch_on(mode.starts_with("multi_") ? "multi_gpu" : ("use_" + mode).c_str(), *type);
    }
    if (const auto fp16 = take("fp16"); fp16 && fp16->to_bool()) {
      settings_.try_emplace("mixed_precision", Setting{"fp16", fp16->source, fp16->origin});
    }
    // -1 is accelerate's way to leave the number to the command line.
    if (const Setting* total = find_setting(settings_, "num_processes");
        total != nullptr && total->value == "-1") {
      take("num_processes");
    }
  }

  std::string path_;
  std::span<const SettingRow> flags_;
  // The place of the entry being read.
  std::string source_;
  std::vector<std::string> unknown_;
  Settings settings_;
};

// Empties the lines that hold only a comment, of YAML or of JSON. Refuses YAML that is indented
// with a tab, because the parser's own message would not name the tab.
std::string without_comment_lines(const std::string& text, const fs::path& path) {
  const bool is_json = trim(text).starts_with('{');
  std::string kept;
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; std::getline(lines, line); kept += line + '\n') {
    ++number;
    const std::string_view content = trim(line);
    if (content.empty() || content.starts_with("//") || content.starts_with('#')) {
      line.clear();
    } else if (!is_json && line.find('\t') < line.find_first_not_of(" \t")) {
      refuse("{}:{}: indented with a tab, which YAML forbids; use spaces", path.string(), number);
    } else if (content.starts_with("\u00a0")) {
      refuse("{}:{}: indented with no-break spaces, as web pages are; retype them as spaces",
             path.string(), number);
    }
  }
  return kept;
}

}  // namespace

fs::path default_accelerate_file() {
  const std::string cache = get_variable("XDG_CACHE_HOME").value_or("~/.cache");
  std::string home = get_variable("HF_HOME").value_or(cache + "/huggingface");
  if (home.starts_with("~/")) home.replace(0, 1, get_variable("HOME").value_or(""));
  return fs::path(home) / "accelerate/default_config.yaml";
}

Settings read_accelerate_file(const fs::path& path, std::span<const SettingRow> flags) {
  const std::string text =
      without_comment_lines(read_settings_file(path, accelerate_limit_bytes), path);
  try {
    auto documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) {
      refuse("{}:{}: a second YAML document begins; keep one", path.string(),
             documents[1].Mark().line + 1);
    }
    return AccelerateReader(path, flags).read(documents.empty() ? YAML::Node() : documents.front());
  } catch (const YAML::DeepRecursion& error) {
    refuse("{}:{}: nested too deeply; flatten it", path.string(), error.mark.line + 1);
  } catch (const YAML::Exception& error) {
    refuse("{}:{}:{}: broken YAML ({}); correct the file there", path.string(), error.mark.line + 1,
           error.mark.column + 1, error.msg);
  }
}

}  // namespace xlaunch
