#include "runtime/job/adapter/parameter_targets.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <string_view>

#include "env/base/error.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/settings/table/adapter_settings.h"

namespace xlaunch {

namespace {

using NumberByPattern = std::map<std::string, double>;

bool is_adaptable(const ParameterShape& parameter) {
  return parameter.role == Role::experts || parameter.role == Role::router;
}

std::string leaf_of(const std::string& name) {
  return name.substr(name.rfind('.') + 1);
}

// The key that PEFT itself gives to all parameters that end like `name`.
std::string pattern_for_all(const std::string& name) {
  return R"(.*\.)" + leaf_of(name);
}

// The modules that one parameter has replaced. Empty in families for which PEFT converts nothing.
std::vector<std::string> modules_before(const ModelConfig& config,
                                        const ParameterShape& parameter) {
  const bool is_mixtral = config.model_type == "mixtral";
  if (!is_adaptable(parameter) || (!is_mixtral && config.model_type != "qwen3_moe")) return {};
  const std::string module = module_of(parameter.name);
  if (parameter.role == Role::router) return {module};
  if (leaf_of(parameter.name) == "down_proj") return {module + (is_mixtral ? ".w2" : ".down_proj")};
  return {module + (is_mixtral ? ".w1" : ".gate_proj"), module + (is_mixtral ? ".w3" : ".up_proj")};
}

ModulePattern ending_with(const std::string& pattern) {
  return ModulePattern(fmt::format(R"((.*\.)?({}))", pattern));
}

std::optional<double> number_for(const NumberByPattern& numbers, const std::string& name) {
  for (const auto& [pattern, number] : numbers) {
    if (ending_with(pattern).matches(name)) return number;
  }
  return std::nullopt;
}

// A matrix that stands for two targeted modules gets the rank and the alpha of both together.
double own_number(NumberByPattern numbers, const std::string& name, double common,
                  int64_t modules) {
  if (modules > 1) numbers.erase(pattern_for_all(name));
  return number_for(numbers, name)
      .value_or(common * static_cast<double>(std::max<int64_t>(modules, 1)));
}

// How many of the modules that a parameter has replaced are targets: none, or all.
int64_t count_targets(const std::vector<std::string>& modules,
                      const std::function<bool(const std::string&)>& is_target) {
  const int64_t count = std::ranges::count_if(modules, is_target);
  if (count > 0 && count < std::ssize(modules)) {
    refuse(
        "lora_target_modules takes in only one of the experts' {} and {}, which are one matrix; "
        "name both or neither",
        leaf_of(modules.front()), leaf_of(modules.back()));
  }
  return count;
}

// PEFT stacks the experts' As, [experts * rank, inputs]. The Bs are [outputs, rank * experts], in
// which the expert is the fastest index.
void add_parameter_factors(const ParameterShape& weight, const LowRankShape& low_rank,
                           std::vector<ParameterShape>& trained) {
  const Shape& shape = weight.tensors.front().shape;
  const int64_t experts = weight.role == Role::experts ? shape.front() : 1;
  const int64_t outputs = shape[shape.size() - 2];
  const int64_t inputs = shape.back();
  const auto factor = [&](std::string_view suffix, const Shape& stored) {
    return ParameterShape{weight.name + std::string(suffix),
                          {{low_rank.wrapper + std::string(suffix), stored}},
                          weight.split};
  };
  ParameterShape down = factor(down_suffix, {experts * low_rank.rank, inputs});
  ParameterShape up = factor(up_suffix, {outputs, low_rank.rank * experts});
  if (weight.role == Role::experts) {
    down.unfolded = {experts, low_rank.rank, inputs};
    up.unfolded = {outputs, low_rank.rank, experts};
    up.expert_dim = 2;
  }
  trained.push_back(std::move(down));
  trained.push_back(std::move(up));
}

// By what follows the layer's prefix.
std::map<std::string, std::vector<std::string>> parameters_by_ending(const ModelConfig& config) {
  std::map<std::string, std::vector<std::string>> kinds;
  for (const BlockShape& block : config.blocks) {
    for (const ParameterShape& parameter : block.parameters) {
      if (!is_adaptable(parameter)) continue;
      kinds[parameter.name.substr(block.prefix.size())].push_back(parameter.name);
    }
  }
  return kinds;
}

}  // namespace

std::vector<std::string> adaptable_parameters(const ModelConfig& config) {
  std::vector<std::string> all;
  for (const auto& [ending, names] : parameters_by_ending(config)) {
    all.insert(all.end(), names.begin(), names.end());
  }
  return all;
}

std::vector<std::string> parameter_endings(const ModelConfig& config) {
  const auto kinds = parameters_by_ending(config);
  const auto endings = std::views::keys(kinds);
  return {endings.begin(), endings.end()};
}

std::vector<std::string> unmatched_patterns(const ModelConfig& config,
                                            const std::map<std::string, double>& numbers) {
  const std::vector<std::string> names = adaptable_parameters(config);
  std::vector<std::string> unmatched;
  for (const auto& [pattern, number] : numbers) {
    const ModulePattern end = ending_with(pattern);
    if (std::ranges::none_of(names, [&](const std::string& name) { return end.matches(name); })) {
      unmatched.push_back(pattern);
    }
  }
  return unmatched;
}

std::vector<std::string> former_modules(const ModelConfig& config) {
  std::vector<std::string> names;
  for (const BlockShape& block : config.blocks) {
    for (const ParameterShape& parameter : block.parameters) {
      const std::vector<std::string> own = modules_before(config, parameter);
      names.insert(names.end(), own.begin(), own.end());
    }
  }
  return names;
}

void adapt_parameters(const ModelConfig& config, const AdapterSpec& adapter,
                      const std::function<bool(const std::string&)>& is_target,
                      const std::vector<ParameterShape>& frozen,
                      std::vector<ParameterShape>& trained,
                      std::map<std::string, LowRankShape>& adapters) {
  // PEFT wraps a module once for each of its parameters, so the last one's wrapper is outermost.
  std::map<std::string, std::string> nesting;
  for (const ParameterShape& weight : std::views::reverse(frozen)) {
    if (!is_adaptable(weight)) continue;
    const std::string& name = weight.name;
    const int64_t modules = count_targets(modules_before(config, weight), is_target);
    const auto names_it = [&](const std::string& suffix) { return has_suffix(name, suffix); };
    if (modules == 0 && std::ranges::none_of(adapter.parameters.suffixes, names_it)) continue;
    if (adapter.dropout > 0) {
      refuse(
          "lora_dropout={} cannot act on {}, since PEFT has no dropout for experts and routers; "
          "use --lora_dropout 0, or adapt only other projections",
          adapter.dropout, name);
    }

    LowRankShape& low_rank = adapters[name];
    std::string& nested = nesting[module_of(name)];
    low_rank.wrapper = fmt::format("{}{}{}", peft_prefix, module_of(name), nested);
    nested += ".base_layer";
    low_rank.rank = static_cast<int64_t>(
        own_number(adapter.rank_pattern, name, static_cast<double>(adapter.rank), modules));
    low_rank.alpha = own_number(adapter.alpha_pattern, name, adapter.alpha, modules);
    low_rank.scale = static_cast<float>(adapter.scale_of(low_rank.rank, low_rank.alpha));
    add_parameter_factors(weight, low_rank, trained);
  }
}

void require_common_rank(const AdapterSpec& adapter, const std::string& module) {
  const auto check = [&](const char* setting, const NumberByPattern& numbers, double common) {
    if (number_for(numbers, module).value_or(common) == common) return;
    refuse(
        "{} takes in {}, and is implemented only for experts and routers; name just those, as in "
        "experts.down_proj",
        setting, module);
  };
  check("lora_rank_pattern", adapter.rank_pattern, static_cast<double>(adapter.rank));
  check("lora_alpha_pattern", adapter.alpha_pattern, adapter.alpha);
}

void name_adapted_parameters(AdapterSpec& adapter, const ModelConfig& config,
                             const ModelShape& model) {
  adapter.parameters = {};
  adapter.rank_pattern.clear();
  adapter.alpha_pattern.clear();
  const auto enter = [&](const std::string& key, const LowRankShape& low_rank) {
    adapter.parameters.suffixes.push_back(key);
    if (low_rank.rank != adapter.rank) {
      adapter.rank_pattern[key] = static_cast<double>(low_rank.rank);
    }
    if (low_rank.alpha != adapter.alpha) adapter.alpha_pattern[key] = low_rank.alpha;
  };
  for (const auto& [ending, names] : parameters_by_ending(config)) {
    const auto first = model.adapters.find(names.front());
    const auto is_like_first = [&](const std::string& name) {
      const auto found = model.adapters.find(name);
      return found != model.adapters.end() && found->second.rank == first->second.rank &&
             found->second.alpha == first->second.alpha;
    };
    if (first != model.adapters.end() && std::ranges::all_of(names, is_like_first)) {
      enter(ending, first->second);
      continue;
    }
    for (const std::string& name : names) {
      if (model.adapters.contains(name)) enter(name, model.adapters.at(name));
    }
  }
}

}  // namespace xlaunch
