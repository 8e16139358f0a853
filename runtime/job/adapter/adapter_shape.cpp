#include "runtime/job/adapter/adapter_shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "env/base/error.h"
#include "runtime/job/adapter/packed_base.h"
#include "runtime/job/adapter/parameter_targets.h"
#include "runtime/job/settings/table/adapter_settings.h"

namespace xlaunch {

namespace {

using Unit = std::vector<ParameterShape>;

// Whether `suffix` names the module or one that holds it.
bool lies_in(std::string_view module, std::string_view suffix) {
  for (; !has_suffix(module, suffix); module = module.substr(0, module.rfind('.'))) {
    if (module.find('.') == std::string_view::npos) return false;
  }
  return true;
}

class Targets {
 public:
  Targets(const ModelConfig& config, const AdapterSpec& adapter)
      : adapter_(adapter), choice_(targets_of(config, adapter)) {
    const std::string& pattern = choice_.pattern;
    if (!pattern.empty() && pattern != all_linear && pattern != linear_modules) {
      pattern_.emplace(pattern);
    }
  }

  bool include(const std::string& module, Role role) const {
    if (adapter_saves(adapter_, module)) return false;
    if (pattern_) return pattern_->matches(module);
    if (!choice_.pattern.empty()) return role == Role::projection;
    return std::ranges::any_of(choice_.suffixes,
                               [&](const std::string& name) { return has_suffix(module, name); });
  }

  // An expert or a router, by the name that it had as a module.
  bool include_former(const std::string& module) const {
    return choice_.pattern != linear_modules && include(module, Role::projection);
  }

 private:
  const AdapterSpec& adapter_;
  ModuleChoice choice_;
  std::optional<ModulePattern> pattern_;
};

ModelShape untied_shape(ModelConfig config) {
  config.tied_head = false;
  return decoder_shape(config);
}

// The modules that hold the model's parameters of one of these roles.
std::vector<std::string> modules_with(const ModelConfig& config,
                                      std::initializer_list<Role> roles) {
  std::vector<std::string> modules;
  for (const Unit& unit : untied_shape(config).units) {
    for (const ParameterShape& parameter : unit) {
      if (parameter.is_constant || std::ranges::count(roles, parameter.role) == 0) continue;
      for (const TensorShape& tensor : parameter.tensors) modules.push_back(module_of(tensor.name));
    }
  }
  return modules;
}

// The modules of these roles, and those that PEFT takes for experts and routers.
std::vector<std::string> target_modules(const ModelConfig& config,
                                        std::initializer_list<Role> roles) {
  std::vector<std::string> modules = modules_with(config, roles);
  const std::vector<std::string> former = former_modules(config);
  modules.insert(modules.end(), former.begin(), former.end());
  return modules;
}

std::string text_of(const ModuleChoice& choice) {
  return choice.pattern.empty() ? fmt::format("{}", fmt::join(choice.suffixes, ", "))
                                : choice.pattern;
}

// Sorts a model's parameters into frozen and trained ones, and adds the adapters' to the latter.
class Adapting {
 public:
  Adapting(const ModelConfig& config, const AdapterSpec& adapter)
      : config_(config), adapter_(adapter), targets_(config, adapter) {
    if (!adapter.trained_tokens.empty()) with_token_rows_ = tables_with_token_rows(config, adapter);
  }

  ModelShape apply(const ModelShape& base) {
    model_.stages.resize(base.stages.size());
    model_.frozen_stages.resize(base.stages.size());
    for (size_t index = 0; index < base.units.size(); ++index) {
      for (const ParameterShape& parameter : base.units[index]) sort(parameter);
      const auto is_target = [&](const std::string& module) {
        return targets_.include_former(module);
      };
      adapt_parameters(config_, adapter_, is_target, frozen_, trained_, model_.adapters);
      const auto add = [&](Unit& unit, std::vector<Unit>& units, auto& stages) {
        if (unit.empty()) return;
        for (size_t stage = 0; stage < stages.size(); ++stage) {
          if (std::ranges::count(base.stages[stage], index) > 0) {
            stages[stage].push_back(units.size());
          }
        }
        units.push_back(std::exchange(unit, {}));
      };
      add(trained_, model_.units, model_.stages);
      add(frozen_, model_.frozen_units, model_.frozen_stages);
    }
    return std::move(model_);
  }

 private:
  void sort(ParameterShape parameter) {
    if (is_saved(parameter)) {
      for (TensorShape& tensor : parameter.tensors) tensor.name.insert(0, peft_prefix);
      trained_.push_back(std::move(parameter));
      return;
    }
    if (parameter.role == Role::projection || parameter.role == Role::table) add_factors(parameter);
    if (parameter.role == Role::table) add_token_rows(module_of(parameter.name));
    if (parameter.role == Role::projection || parameter.role == Role::experts) {
      choose_format(parameter, config_, adapter_);
    }
    frozen_.push_back(std::move(parameter));
  }

  bool is_saved(const ParameterShape& parameter) const {
    std::vector<std::string> saved;
    std::vector<std::string> others;
    for (const TensorShape& tensor : parameter.tensors) {
      const std::string module = module_of(tensor.name);
      (adapter_saves(adapter_, module) ? saved : others).push_back(module);
    }
    if (!saved.empty() && !others.empty()) {
      refuse(
          "lora_modules_to_save names {} but not {}, and one product computes both; name both or "
          "neither",
          saved.front(), others.front());
    }
    return others.empty();
  }

  // The factor on the side that tensor parallelism splits is split too, and the other replicated.
  void add_factors(const ParameterShape& weight) {
    const std::string name = module_of(weight.name);
    const auto if_split = [&](Split side) { return weight.split == side ? side : Split::none; };
    ParameterShape down{.name = name + std::string(down_suffix), .split = if_split(Split::inputs)};
    ParameterShape up{.name = name + std::string(up_suffix), .split = if_split(Split::outputs)};
    LowRankShape low_rank{.scale = static_cast<float>(adapter_.scale()),
                          .dropout = static_cast<float>(adapter_.dropout)};
    for (size_t part = 0; part < weight.tensors.size(); ++part) {
      const TensorShape& tensor = weight.tensors[part];
      const std::string module = module_of(tensor.name);
      if (!targets_.include(module, weight.role)) continue;
      if (weight.role == Role::table && module != config_.names.head) {
        refuse(
            "lora_target_modules takes in {}, and LoRA on an embedding is not implemented; name it "
            "in --lora_modules_to_save to train it whole",
            module);
      }
      require_common_rank(adapter_, module);
      const std::string scope = std::string(peft_prefix) + module;
      down.tensors.push_back({scope + std::string(down_suffix), {adapter_.rank, tensor.shape[1]}});
      up.tensors.push_back({.name = scope + std::string(up_suffix),
                            .shape = {tensor.shape[0], adapter_.rank},
                            .sections = tensor.sections});
      low_rank.parts.push_back(part);
    }
    if (low_rank.parts.empty()) return;
    trained_.push_back(std::move(down));
    trained_.push_back(std::move(up));
    model_.adapters[name] = std::move(low_rank);
  }

  // Trained tokens are few, so every rank of the tensor axis has all their rows.
  void add_token_rows(const std::string& module) {
    if (std::ranges::count(with_token_rows_, module) == 0) return;
    const std::string name = module + std::string(token_rows_suffix);
    const Shape shape{std::ssize(adapter_.trained_tokens), config_.hidden_size};
    trained_.push_back({name, {{std::string(peft_prefix) + name, shape}}});
  }

  const ModelConfig& config_;
  const AdapterSpec& adapter_;
  Targets targets_;
  std::vector<std::string> with_token_rows_;
  ModelShape model_;
  Unit trained_;
  Unit frozen_;
};

}  // namespace

std::string module_of(std::string_view tensor) {
  return std::string(tensor.substr(0, tensor.rfind('.')));
}

bool adapter_saves(const AdapterSpec& adapter, std::string_view module) {
  return std::ranges::any_of(adapter.saved.suffixes,
                             [&](const std::string& name) { return lies_in(module, name); });
}

ModuleChoice targets_of(const ModelConfig& config, const AdapterSpec& adapter) {
  return adapter.targets.is_empty() && adapter.parameters.is_empty()
             ? ModuleChoice{.suffixes = config.names.adapter_targets}
             : adapter.targets;
}

std::vector<std::string> module_names(const ModelConfig& config) {
  return modules_with(config,
                      {Role::other, Role::projection, Role::table, Role::experts, Role::router});
}

std::vector<std::string> last_parts(const std::vector<std::string>& modules) {
  std::vector<std::string> parts;
  for (const std::string& module : modules) {
    std::string part = module.substr(module.rfind('.') + 1);
    if (std::ranges::count(parts, part) == 0) parts.push_back(std::move(part));
  }
  return parts;
}

std::vector<std::string> projection_names(const ModelConfig& config) {
  return last_parts(target_modules(config, {Role::projection}));
}

bool unties_head(const ModelConfig& config, const AdapterSpec& adapter) {
  return adapter.is_used && config.tied_head &&
         (adapter_saves(adapter, config.names.embedding) ||
          adapter_saves(adapter, config.names.head) ||
          Targets(config, adapter).include(config.names.head, Role::table));
}

std::vector<std::string> tables_with_token_rows(const ModelConfig& config,
                                                const AdapterSpec& adapter) {
  const DecoderNames& names = config.names;
  const bool changes_head = adapter_saves(adapter, names.head) ||
                            Targets(config, adapter).include(names.head, Role::table);
  const bool saves_embedding = adapter_saves(adapter, names.embedding);
  std::vector<std::string> tables;
  // PEFT gives the embedding's rows to a tied head too, and fails on one that it has wrapped.
  if (!saves_embedding && !(config.tied_head && changes_head)) tables.push_back(names.embedding);
  if (!changes_head && (!config.tied_head || saves_embedding)) tables.push_back(names.head);
  return tables;
}

ModelShape training_shape(const ModelConfig& config, const AdapterSpec& adapter) {
  if (!adapter.is_used) return decoder_shape(config);
  ModelShape model =
      Adapting(config, adapter)
          .apply(unties_head(config, adapter) ? untied_shape(config) : decoder_shape(config));
  if (model.adapters.empty()) {
    refuse("lora_target_modules={} names no projection of this {} model; use {} or {}",
           text_of(targets_of(config, adapter)), config.model_type,
           fmt::join(projection_names(config), ", "), all_linear);
  }
  return model;
}

std::vector<std::string> unmatched_names(const ModelConfig& config, const AdapterSpec& adapter) {
  std::vector<std::string> names;
  if (!adapter.is_used) return names;
  const auto check = [&](const ModuleChoice& choice, const auto& modules, const auto& matches) {
    for (const std::string& name : choice.suffixes) {
      const auto is_named = [&](const std::string& module) { return matches(module, name); };
      if (std::ranges::none_of(modules, is_named)) names.push_back(name);
    }
  };
  check(adapter.targets, target_modules(config, {Role::projection, Role::table}), has_suffix);
  check(adapter.parameters, adaptable_parameters(config), has_suffix);
  check(adapter.saved, module_names(config), lies_in);
  return names;
}

std::string describe(const ModelConfig& config, const AdapterSpec& adapter) {
  std::string text =
      fmt::format("{} of rank {}, alpha {} and dropout {} on {}",
                  adapter.is_rank_stabilized ? "rsLoRA" : "LoRA", adapter.rank, adapter.alpha,
                  adapter.dropout, text_of(targets_of(config, adapter)));
  if (!adapter.parameters.is_empty()) {
    text += (adapter.targets.is_empty() ? "" : ", ") + text_of(adapter.parameters);
  }
  if (!adapter.saved.is_empty()) text += fmt::format("; all of {}", text_of(adapter.saved));
  return text + describe_base(config, adapter);
}

}  // namespace xlaunch
