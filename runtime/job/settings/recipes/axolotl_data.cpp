// axolotl's lists of data sets, and the chat template that goes with them.

#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/words.h"
#include "runtime/job/settings/recipes/translation.h"

namespace xlaunch {
namespace {

// The keys of an entry that no one has taken yet.
class EntryKeys {
 public:
  explicit EntryKeys(const Json& entry) : rest_(mapping_of(entry)) {}

  Json take(const std::string& key) {
    Json value = rest_.value(key, Json());
    rest_.erase(key);
    return value;
  }
  std::string take(const std::string& key, const std::string& fallback) {
    const Json value = take(key);
    return value.is_null() ? fallback : value.get<std::string>();
  }
  // Refuses any other value than the one that xlaunch always behaves as.
  void require(const std::string& key, const Json& only) {
    const Json value = take(key);
    if (value.is_null() || mean_the_same(value.dump(), only.dump())) return;
    refuse("{}={:.60} is not implemented; use {}", key, value.dump(), only.dump());
  }
  void refuse_rest() const {
    for (const auto& [key, value] : rest_.items()) {
      if (!value.is_null()) refuse("the key {:?} is not implemented; remove it", key);
    }
  }

 private:
  Json rest_;
};

// From a pattern of Python's str.format, whose fields `expressions` has as Jinja.
std::string format_as_jinja(std::string_view pattern,
                            const std::map<std::string, std::string>& expressions) {
  std::string jinja;
  std::string text;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const char c = pattern[at];
    const bool is_doubled = (c == '{' || c == '}') && pattern.substr(at + 1).starts_with(c);
    if (c != '{' || is_doubled) {
      text += c;
      at += is_doubled ? 1 : 0;
      continue;
    }
    const size_t end = pattern.find('}', at);
    const auto field = expressions.find(std::string(pattern.substr(at + 1, end - at - 1)));
    if (end == std::string_view::npos || field == expressions.end()) {
      refuse("the format {:?} has a field that it may not use; correct it", pattern);
    }
    jinja += jinja_literal(std::exchange(text, "")) + "{{ " + field->second + " }}";
    at = end;
  }
  return jinja + jinja_literal(text);
}

Json templates_of_own_format(const Json& type) {
  EntryKeys keys(type);
  const auto cell = [&](const std::string& name, const std::string& fallback) {
    return fmt::format("row.get({}, {})", Json(keys.take("field_" + name, name)).dump(),
                       Json(fallback).dump());
  };
  const std::string system = cell("system", keys.take("system_prompt", ""));
  const std::string input = cell("input", "");
  const auto column = [&](const std::string& name) {
    return fmt::format("row[{}]", Json(keys.take("field_" + name, name)).dump());
  };
  const std::string instruction = column("instruction");
  const std::string prompt = fmt::format(
      "{{% if {} %}}{}{{% endif %}}{{% if {} %}}{}{{% else %}}{}{{% endif %}}", system,
      format_as_jinja(keys.take("system_format", "{system}"), {{"system", system}}), input,
      format_as_jinja(keys.take("format", "{instruction} {input} "),
                      {{"instruction", instruction}, {"input", input}}),
      format_as_jinja(keys.take("no_input_format", "{instruction} "),
                      {{"instruction", instruction}}));
  Json templates{{"prompt", prompt}, {"completion", "{{ " + column("output") + " }}"}};
  keys.refuse_rest();
  return templates;
}

Json templates_of_own_pairs(const Json& type) {
  EntryKeys keys(type);
  const auto name_of = [&](const std::string& part) {
    return Json(keys.take("field_" + part, part)).dump();
  };
  const std::string system = fmt::format("row.get({}) or ''", name_of("system"));
  Json templates;
  for (const std::string part : {"prompt", "chosen", "rejected"}) {
    templates[part] =
        format_as_jinja(keys.take(part + "_format", "{" + part + "}"),
                        {{part, fmt::format("row[{}]", name_of(part))}, {"system", system}});
  }
  keys.refuse_rest();
  return templates;
}

void read_message_keys(EntryKeys& keys, Json& source) {
  Json fields = keys.take("message_property_mappings");
  for (const auto& [theirs, ours] : {std::pair{"message_field_role", "role"},
                                     {"message_field_content", "content"},
                                     {"message_field_training", "train"},
                                     {"message_field_training_detail", "train_detail"},
                                     {"field_thinking", "reasoning_content"}}) {
    if (const Json name = keys.take(theirs); !name.is_null()) fields[ours] = name;
  }
  if (!fields.is_null()) source["message_fields"] = fields;
  const Json roles = keys.take("roles");
  for (const auto& [role, spellings] : roles.items()) {
    for (const std::string spelling : spellings) source["roles"][spelling] = role;
  }
  for (const std::string role : keys.take("roles_to_train")) {
    const Json known = source.value("roles", Json{{"gpt", "assistant"}});
    if (known.value(role, role) == "assistant") continue;
    refuse("roles_to_train names {:?}, which is not implemented; use [assistant]", role);
  }
  keys.require("train_on_eos", "turn");
  keys.require("train_on_eot", "turn");
  keys.require("drop_system_message", "false");
  keys.require("split_thinking", "false");
  // The template is probed for the name that it reads.
  keys.take("template_thinking_key");
}

// Reads the entries, and notes what they say of the whole job.
class SourceReader {
 public:
  // An entry has `usual_template` unless it names its own.
  SourceReader(std::string_view objective, std::string usual_template)
      : objective_(objective), usual_template_(std::move(usual_template)) {}

  Json read(const Json& entry) {
    EntryKeys keys(entry);
    Json source = Json::object();
    for (const char* name : {"path", "name", "split", "revision", "data_files", "weight"}) {
      if (const Json value = keys.take(name); !value.is_null()) source[name] = value;
    }
    // The extension says the former, and no script is ever run.
    keys.take("ds_type");
    keys.take("trust_remote_code");
    keys.take("preprocess_shards");
    if (const Json skip = keys.take("skip"); !skip.is_null() && skip != "0") {
      refuse("skip={} is not implemented; use 0", skip.get<std::string>());
    }
    const std::string own = keys.take("chat_template_jinja", keys.take("chat_template", ""));
    const Json type = keys.take("type");
    if (type.is_object() && is_listed(objective_, "sft dpo")) {
      source["column_templates"] =
          objective_ == "sft" ? templates_of_own_format(type) : templates_of_own_pairs(type);
    } else if (type.is_object()) {
      refuse(
          "a format of your own is implemented for sft and dpo; save the rows in a form of TRL's");
    } else {
      const std::string name = type.is_null() ? "" : type.get<std::string>();
      const bool is_chat = name.find("chat_template") != std::string::npos;
      if (is_chat) choose_template(own.empty() ? usual_template_ : own);
      objective_ == "sft" ? read_lessons(name, keys, source) : read_judged_rows(name, keys, source);
    }
    keys.refuse_rest();
    return source;
  }

  void choose_template(const std::string& name) {
    if (name.empty() || name == "jinja") return;
    if (!chat_template.empty() && chat_template != name) {
      refuse(
          "has the chat templates {:.40?} and {:.40?}, and a job has one; give all entries the "
          "same",
          name, chat_template);
    }
    chat_template = name;
  }

  std::string chat_template;
  bool has_alpaca = false;

 private:
  void read_lessons(const std::string& type, EntryKeys& keys, Json& source) {
    if (type == "alpaca") {
      has_alpaca = true;
      source["columns"] = {"instruction", "input", "output"};
    } else if (type == "chat_template") {
      source["columns"] = {{"messages", keys.take("field_messages", "messages")},
                           {"tools", keys.take("field_tools", "tools")},
                           {"system", keys.take("field_system", "system")},
                           {"chat_template_kwargs", "chat_template_kwargs"}};
      read_message_keys(keys, source);
    } else if (type == "completion" || type == "pretrain") {
      source["dataset_text_field"] = keys.take("field", keys.take("text_column", "text"));
    } else if (type == "input_output") {
      source["columns"] = Json::array({"segments"});
    } else if (!type.empty()) {
      refuse(
          "the type {:?} is not implemented; use chat_template, alpaca, completion, input_output "
          "or a format of your own",
          type);
    }
  }

  void read_judged_rows(const std::string& type, EntryKeys& keys, Json& source) {
    // The column of the question, by the part of a type such as chatml.intel that follows the dot.
    static const std::map<std::string, std::string> questions{
        {"intel", "question"}, {"icr", "input"},           {"prompt_pairs", "prompt"},
        {"ultra", "prompt"},   {"argilla", "instruction"}, {"argilla_chat", ""}};
    const auto parts = pieces<std::string>(type, '.');
    if (type.empty() || parts.front() == "passthrough") return;
    if (type == "bradley_terry.chat_template") {
      source["columns"] = {
          {"system", "system"}, {"user", "input"}, {"chosen", "chosen"}, {"rejected", "rejected"}};
    } else if (type == "chat_template" || type == "chat_template.default") {
      for (const char* name : {"messages", "chosen", "rejected"}) {
        source["columns"][name] = keys.take(fmt::format("field_{}", name), name);
      }
      read_message_keys(keys, source);
    } else if (is_listed(parts.front(), "chatml llama3") && questions.contains(parts.back())) {
      choose_template(parts.front());
      Json& columns =
          source["columns"] = {{"system", "system"}, {"user", questions.at(parts.back())}};
      if (objective_ == "kto" && parts.back() != "argilla_chat") {
        columns.update({{"assistant", "completion"}, {"label", "label"}});
        return;
      }
      const std::string ending = parts.back() == "argilla" ? "_response" : "";
      // These hold whole conversations.
      if (parts.back() == "ultra") columns.erase("user");
      if (parts.back() == "argilla_chat") columns = Json::object();
      columns.update({{"chosen", "chosen" + ending}, {"rejected", "rejected" + ending}});
    } else {
      refuse(
          "the type {:.60?} is not implemented; save the rows in a form of TRL's, and drop the "
          "type",
          type);
    }
  }

  std::string_view objective_;
  std::string usual_template_;
};

// Those that are copies of a family's own template mean the model's.
std::string template_called(const std::string& name) {
  if (name == "gemma3n") return "gemma3";
  if (name == "phi_3") return "phi_35";
  const bool is_own =
      is_listed(name, "gemma4 phi_4 mistral_v1 mistral_v2v3 mistral_v3_tekken mistral_v7_tekken");
  return is_own ? "tokenizer_default" : name;
}

}  // namespace

void translate_axolotl_data(Translation& recipe, std::string_view objective) {
  const bool is_displaced = recipe.has_flag("data_path dataset_name datasets");
  std::optional<Given> cause = recipe.take("chat_template");
  if (const auto own = recipe.take("chat_template_jinja")) cause = own;
  const std::string usual = cause && cause->setting.value != "jinja" ? cause->setting.value : "";
  SourceReader reader(objective, usual);

  for (const auto& [theirs, ours] : {std::pair{"datasets", "datasets"},
                                     {"pretraining_dataset", "datasets"},
                                     {"test_datasets", "eval_datasets"}}) {
    const auto key = recipe.take_if_on(theirs);
    if (!key || objective.empty()) continue;
    const bool is_corpus = key->name == "pretraining_dataset";
    Json entries = structure_of(key);
    if (entries.is_string()) entries = {{"path", entries}};
    Json sources = Json::array();
    for (Json entry : entries.is_array() ? entries : Json::array({entries})) {
      recipe.attempt(*key, [&] {
        if (is_corpus && !entry.contains("type")) entry["type"] = "pretrain";
        try {
          sources.push_back(reader.read(entry));
        } catch (const Refusal&) {
          if (!is_displaced) throw;
        }
      });
    }
    if (!sources.empty()) recipe.give(ours, sources.dump(), *key);
    if (is_corpus) recipe.by_default("streaming", "true");
    if (reader.has_alpaca) recipe.by_default("instruction_style", "alpaca");
    if (!cause) cause = key;
  }
  const std::string name =
      template_called(reader.chat_template.empty() ? usual : reader.chat_template);
  if (!name.empty()) recipe.give("chat_template", name, cause.value());
  if (const auto size = recipe.take_if_on("val_set_size")) {
    recipe.give("test_split_size", size->setting.value, *size);
  }
  if (const auto key = recipe.take_if_on("train_on_inputs")) {
    if (objective != "sft") return recipe.pass_over(*key);
    recipe.give("completion_only_loss", "false", *key);
    recipe.give("assistant_only_loss", "false", *key);
  }
}

}  // namespace xlaunch
