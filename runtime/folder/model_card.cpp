#include "runtime/folder/model_card.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/json.h"
#include "env/base/version.h"
#include "env/base/words.h"
#include "runtime/folder/result.h"
#include "runtime/folder/saved.h"
#include "runtime/formats/output_folder.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/settings/data_sources.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {
namespace {

// What is known of the training that gave some weights.
struct CardFacts {
  SettingTexts settings;
  std::vector<std::pair<std::string, std::string>> figures;
  // The quick start's is not among its settings.
  std::string model;
  // Where its relative paths began. Empty if that is not known.
  fs::path working_folder;

  // Only a name that cannot have been a path.
  bool is_hub_name(const std::string& name) const {
    const fs::path path = name;
    return std::ranges::count(name, '/') == 1 && name.find_first_of("/.~") != 0 &&
           name != setting("data_path") && is_there(working_folder) &&
           !is_there(working_folder / *path.begin());
  }
  // A path tells of its owner's machine, so only its last part is shown.
  std::string public_name(const std::string& name) const {
    return is_hub_name(name) ? name : (fs::path(name) / "").parent_path().filename().string();
  }
  std::string setting(const char* name) const {
    return settings.contains(name) ? settings.at(name) : "";
  }
  void add_figure(std::string name, const Json& value) {
    if (value.is_null()) return;
    figures.emplace_back(std::move(name), value.is_number_float()
                                              ? fmt::format("{:.4f}", value.get<double>())
                                              : value.dump());
  }
};

std::optional<CardFacts> facts_of_checkpoint(const fs::path& checkpoint) {
  const auto saved = SavedRun::read(checkpoint);
  if (!saved) return std::nullopt;
  const RunState& state = saved->state;
  CardFacts facts{.settings = state.settings};
  if (const auto record = RunRecord::read(checkpoint / "..")) {
    facts.working_folder = record->working_folder;
  }
  facts.add_figure("Updates", saved->step);
  facts.add_figure("Tokens", state.tokens);
  facts.add_figure("Last training loss", or_null(state.last_loss));
  facts.add_figure("Held-out loss before training", or_null(state.evaluations.first_loss));
  if (state.evaluations.last_step == saved->step) {
    facts.add_figure("Held-out loss", or_null(state.evaluations.last_loss));
  }
  return facts;
}

std::optional<CardFacts> facts_of(const fs::path& saved) {
  if (!is_run_folder(saved)) return facts_of_checkpoint(saved);
  const Result result = guess_result(saved);
  const auto record = RunRecord::read(saved);
  if (!result.is_final_model) return facts_of_checkpoint(result.checkpoint.value());
  if (!record || !Ending::read(saved)) return std::nullopt;
  const Json summary = read_json_object(saved / summary_file);
  CardFacts facts{.settings = record->settings,
                  .model = summary.value("model", ""),
                  .working_folder = record->working_folder};
  facts.add_figure("Updates", or_null(result.step));
  for (const auto& [name, key] : {std::pair{"Examples", "examples"},
                                  {"Tokens", "tokens"},
                                  {"Trained parameters", "trained_parameters"},
                                  {"First training loss", "first_loss"},
                                  {"Last training loss", "last_loss"},
                                  {"Held-out loss before training", "eval_loss_before"},
                                  {"Held-out loss", "eval_loss"}}) {
    facts.add_figure(name, summary.value(key, Json()));
  }
  if (summary.value("held_out_overlap", 0) > 0) {
    facts.add_figure("Held-out examples that were trained on too", summary["held_out_overlap"]);
  }
  if (summary.value("step", Json()) != or_null(result.step)) return facts;
  const Json last = summary.value("last_evaluation", Json::object());
  for (const auto& [name, value] : last.items()) facts.add_figure("Held-out " + name, value);
  return facts;
}

// Users' text, as a span of code that can stand in a table.
std::string card_code(std::string_view text) {
  constexpr size_t longest = 1000;
  std::string shown = fmt::format("{:.{}}{}", text, longest, text.size() > longest ? "..." : "");
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  std::ranges::replace(shown, '`', '\'');
  std::string code = "`";
  for (const char c : shown) code += c == '|' ? "\\|" : std::string(1, c);
  return code + "`";
}

std::vector<std::string> data_names(const CardFacts& facts) {
  std::vector<std::string> names;
  for (const DataSource& source : parse_sources(facts.setting("datasets"))) {
    if (std::ranges::count(names, source.path) == 0) names.push_back(source.path);
  }
  for (const char* name : {"data_path", "dataset_name"}) {
    if (facts.settings.contains(name)) names.push_back(facts.setting(name));
  }
  return names;
}

// YAML reads JSON's texts and lists.
std::string front_matter(const CardFacts& facts, const std::string& base, bool is_adapter) {
  Json fields{{"library_name", is_adapter ? "peft" : "transformers"},
              {"pipeline_tag",
               facts.setting("objective") == "reward" ? "text-classification" : "text-generation"},
              {"tags", Json::array({"xlaunch"})}};
  if (facts.is_hub_name(base)) fields["base_model"] = base;
  for (const std::string& name : data_names(facts)) {
    if (facts.is_hub_name(name) && !fs::path(name).has_extension()) {
      fields["datasets"].push_back(name);
    }
  }
  std::string text =
      fmt::format("{} Remove this line to keep your own changes.\n", model_card_opening);
  for (const auto& [name, value] : fields.items()) {
    text += fmt::format("{}: {}\n", name, value.dump());
  }
  return text + "---\n";
}

// A setting's value with each path in it cut to its last part.
std::string public_value(const CardFacts& facts, const std::string& name,
                         const std::string& value) {
  const auto shorten = [&](Json& path) {
    if (path.is_string()) path = facts.public_name(path);
  };
  if (name == "reward_funcs") {
    Json functions = list_items(value);
    std::ranges::for_each(functions, shorten);
    return functions.dump();
  }
  if (name.ends_with("datasets")) {
    Json sources = Json::parse(value);
    for (Json& source : sources) {
      shorten(source);
      for (const char* key : {"path", "dataset_info", "data_files"}) {
        if (source.contains(key)) std::ranges::for_each(source[key], shorten);
      }
    }
    return sources.dump();
  }
  const bool is_text =
      value.find('{') != std::string::npos || name.find("_token") != std::string::npos;
  const bool is_path =
      name.ends_with("_path") || (!is_text && value.find('/') != std::string::npos);
  return is_path ? facts.public_name(value) : value;
}

std::string settings_section(const CardFacts& facts) {
  std::string text =
      "\n## Settings\n\nAll others that bear on the weights had their defaults.\n\n| Setting | "
      "Value |\n|-|-|\n";
  for (const auto& [name, value] : facts.settings) {
    const bool is_private = name.ends_with("_dir") || name.starts_with("hub_") ||
                            name.starts_with("wandb_") || name.starts_with("mlflow_") ||
                            is_listed(name, "project run_name report_to push_to_hub");
    if (is_private) continue;
    text += fmt::format("| {} | {} |\n", name, card_code(public_value(facts, name, value)));
  }
  return text;
}

std::string card_text(const CardFacts& facts, const fs::path& folder, std::string_view remark) {
  const bool is_adapter = fs::exists(folder / adapter_config_file);
  const std::string base = facts.model.empty() ? facts.setting("model_name_or_path") : facts.model;
  std::string data;
  for (const std::string& name : data_names(facts)) {
    data += (data.empty() ? " on " : ", ") + card_code(facts.public_name(name));
  }
  const std::string objective = facts.setting("objective");
  std::string text = fmt::format(
      "{}\n# {}\n\n{} {}, trained{} with the objective {} by xlaunch {}.{}{}\n\n## Figures\n\n"
      "| | |\n|-|-|\n",
      front_matter(facts, base, is_adapter), card_code(fs::canonical(folder).filename().string()),
      is_adapter ? "A LoRA adapter for" : "A fine-tune of",
      base.empty() ? "a model" : card_code(facts.public_name(base)), data,
      card_code(objective.empty() ? "sft" : objective), version(), remark.empty() ? "" : " ",
      remark);
  for (const auto& [name, value] : facts.figures) text += fmt::format("| {} | {} |\n", name, value);
  return text + settings_section(facts);
}

}  // namespace

void write_model_card(const fs::path& saved, const fs::path& folder, std::string_view remark) try {
  const fs::path file = folder / model_card_file;
  if (is_there(file) && !has_opening(file, model_card_opening)) {
    return notice("{} is your own, so it stays, and no model card is written", file.string());
  }
  if (const auto facts = facts_of(saved)) {
    write_file_atomically(file, card_text(*facts, folder, remark));
  } else {
    fs::remove(file);
  }
} catch (const std::exception& error) {
  notice("the weights are saved, but have no model card: {}", error.what());
}

}  // namespace xlaunch
