#include "runtime/job/adapter/trained_tokens.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "env/base/error.h"
#include "env/base/file.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/adapter/adapter_origin.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/settings/table/adapter_settings.h"

namespace xlaunch {
namespace {

constexpr const char* key = "trainable_token_indices";

[[noreturn]] void refuse_form(const fs::path& folder) {
  refuse("{}: this {} is not implemented; merge the adapter with PEFT, and use the result",
         (folder / adapter_config_file).string(), key);
}

// By the names that the config has for the modules. A plain list, the embedding's, is under "".
TokensByTable as_written(const fs::path& folder) {
  Json listed = read_adapter_config(folder).value(key, Json::object());
  if (listed.is_null()) return {};
  if (!listed.is_object()) listed = Json::object({{"", listed}});
  TokensByTable tables;
  for (const auto& [module, ids] : listed.items()) {
    const auto is_id = [](const Json& id) { return id.is_number_unsigned() && id < (1 << 24); };
    if (!ids.is_array() || !std::ranges::all_of(ids, is_id)) {
      refuse("{}: {} has {:.80} where a list of tokens' ids belongs; correct it",
             (folder / adapter_config_file).string(), key, ids.dump());
    }
    if (!ids.empty()) tables[module] = ids.get<std::vector<int64_t>>();
  }
  return tables;
}

std::map<int64_t, std::string> added_tokens(const fs::path& file) {
  using Sorted = nlohmann::json;
  std::map<int64_t, std::string> spellings;
  if (!fs::exists(file)) return spellings;
  const auto only_added = [](int depth, Sorted::parse_event_t event, const Sorted& parsed) {
    return depth != 1 || event != Sorted::parse_event_t::key || parsed == "added_tokens";
  };
  const Sorted json = Sorted::parse(read_file(file, size_t{1} << 30), only_added, false);
  if (!json.is_object()) return spellings;
  for (Sorted token : json.value("added_tokens", Sorted::array())) {
    if (token.is_object() && token["id"].is_number_integer() && token["content"].is_string()) {
      spellings.emplace(token["id"], token["content"]);
    }
  }
  return spellings;
}

}  // namespace

TokensByTable read_token_tables(const fs::path& folder, const ModelConfig& config) {
  const DecoderNames& names = config.names;
  TokensByTable tables;
  for (auto& [name, ids] : as_written(folder)) {
    const bool is_embedding = name.empty() || has_suffix(names.embedding, name);
    if (!is_embedding && !has_suffix(names.head, name)) refuse_form(folder);
    tables[is_embedding ? names.embedding : names.head] = std::move(ids);
  }
  if (config.tied_head && tables.size() == 2 && tables[names.head] == tables[names.embedding]) {
    tables.erase(names.head);
  }
  return tables;
}

std::vector<int64_t> listed_tokens(const fs::path& folder) {
  std::set<int64_t> tokens;
  for (const auto& [module, ids] : as_written(folder)) tokens.insert(ids.begin(), ids.end());
  return {tokens.begin(), tokens.end()};
}

int64_t vocab_size_with_tokens(const fs::path& folder, int64_t vocab_size) {
  for (const int64_t id : listed_tokens(folder)) {
    if (id > vocab_size) {
      refuse(
          "{}: has a row for token {}, outside the vocabulary of {}; use the base that the "
          "adapter was made with",
          folder.string(), id, vocab_size);
    }
    if (id == vocab_size) ++vocab_size;
  }
  return vocab_size;
}

void check_token_rows(const fs::path& folder, const std::map<std::string, Shape>& shapes,
                      const ModelConfig& config, const AdapterSpec& adapter) {
  const TokensByTable tables = read_token_tables(folder, config);
  const std::vector<std::string> possible = tables_with_token_rows(config, adapter);
  for (const auto& [module, ids] : tables) {
    if (std::ranges::count(possible, module) == 0) refuse_form(folder);
  }
  for (const std::string& module : possible) {
    const std::string name = fmt::format("{}{}{}", peft_prefix, module, token_rows_suffix);
    const Shape none{0, config.hidden_size};
    const Shape wanted{tables.contains(module) ? std::ssize(tables.at(module)) : 0, none[1]};
    const Shape& found = shapes.contains(name) ? shapes.at(name) : none;
    if (found != wanted) {
      refuse("{}: {} has shape {} where {} gives {}; use the config that belongs to the adapter",
             folder.string(), name, found, key, wanted);
    }
  }
}

std::string describe_tokens(const std::vector<int64_t>& tokens, const fs::path& model_folder) {
  constexpr size_t most_named = 8;
  const std::map<int64_t, std::string> spellings = added_tokens(model_folder / "tokenizer.json");
  std::vector<std::string> names;
  for (const int64_t id : tokens | std::views::take(most_named)) {
    names.push_back(spellings.contains(id) ? fmt::format("{:?}", spellings.at(id))
                                           : fmt::format("token {}", id));
  }
  if (tokens.size() > most_named) {
    names.push_back(fmt::format("and {} more", tokens.size() - most_named));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace xlaunch
