#include "runtime/job/adapter/tower_adapters.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/settings/table/adapter_settings.h"

namespace xlaunch {

void spare_towers(Json& adapter_config, const ModelConfig& config) {
  if (!config.has_towers) return;
  adapter_config["exclude_modules"] = tower_modules;
  // With whole names, the text-only class fails to load the adapter. Otherwise it would take the
  // targets, and none of the weights.
  if (adapter_config.contains("target_parameters")) {
    Json& targets = adapter_config["target_parameters"];
    Json whole = Json::array();
    for (const TensorShape& tensor : decoder_shape(config).tensors()) {
      const auto names_it = [&](const Json& suffix) {
        return has_suffix(tensor.name, suffix.get<std::string>());
      };
      if (std::ranges::any_of(targets, names_it)) whole.push_back(tensor.name);
    }
    targets = std::move(whole);
  }
  // PEFT excludes nothing from the modules to save, so those get their whole names.
  Json& saved = adapter_config["modules_to_save"];
  if (saved.is_null()) return;
  std::set<std::string> whole_names;
  for (const std::string& module : module_names(config)) {
    std::string outermost;
    for (std::string holder = module;; holder = module_of(holder)) {
      for (const Json& suffix : saved) {
        if (has_suffix(holder, suffix.get<std::string>())) outermost = holder;
      }
      if (holder.find('.') == std::string::npos) break;
    }
    if (!outermost.empty()) whole_names.insert(outermost);
  }
  saved = whole_names;
}

}  // namespace xlaunch
