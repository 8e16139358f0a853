#include "runtime/prepare/data/catalogue.h"

#include <nlohmann/json.hpp>

#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/prepare/model_source.h"

namespace xlaunch {
namespace {

constexpr const char* catalogue_file = "dataset_info.json";
// Before the Hub id of a data set that holds the file.
constexpr std::string_view remote_mark = "REMOTE:";

// Empty for a key that is absent or null.
std::string word_at(const Json& section, const char* key) {
  return section.contains(key) && !section[key].is_null() ? section[key].get<std::string>() : "";
}

fs::path find_catalogue(const std::string& folder, const ModelSpec& model) {
  if (!folder.starts_with(remote_mark)) return fs::path(folder) / catalogue_file;
  const std::string id = folder.substr(remote_mark.size());
  if (!hub::is_repo_id(id)) refuse("{}: is no Hub id; write REMOTE:owner/name", folder);
  hub::Repository repository(hub::RepoKind::dataset, id, "main", hub_settings(model));
  if (!repository.fetch(catalogue_file)) repository.refuse_missing(catalogue_file);
  repository.mark_complete();
  return repository.folder() / catalogue_file;
}

void locate_entry(const Json& entry, DataSource& source) {
  source.config = word_at(entry, "subset");
  source.split = word_at(entry, "split");
  source.rows.slice = take_slice(source.split);
  if (const Json count = entry.value("num_samples", Json()); !count.is_null()) {
    source.rows.total = std::max<int64_t>(count.get<int64_t>(), 1);
  }
  const std::string file = word_at(entry, "file_name");
  const std::string folder = word_at(entry, "folder");
  if (const std::string id = word_at(entry, "hf_hub_url"); !id.empty()) {
    source.path = id;
    if (!folder.empty()) source.data_files = {folder + "/*"};
  } else if (file.empty()) {
    refuse("has neither hf_hub_url nor file_name, and no other place is read; add one");
  } else if (source.catalogue.starts_with(remote_mark)) {
    source.path = source.catalogue.substr(remote_mark.size());
    source.data_files = {file};
  } else {
    source.path = fs::path(source.catalogue) / file;
  }
}

// As in LLaMA-Factory, `columns` replaces all the usual names, and other columns are not read.
// Pretraining, which `wants_text`, reads the prompt alone.
RowShape shape_of_entry(const Json& entry, bool wants_text) {
  const std::string form = entry.value("formatting", "alpaca");
  if (!is_listed(form, "alpaca sharegpt openai")) {
    refuse("has the formatting {:?}; use alpaca, sharegpt or openai", form);
  }
  const Json usual{{"prompt", "instruction"},
                   {"query", "input"},
                   {"response", "output"},
                   {"messages", "conversations"}};
  const Json columns = entry.value("columns", usual);
  RowShape shape;
  const auto take = [&](const char* theirs, const char* ours) {
    const std::string name = word_at(columns, theirs);
    if (!name.empty()) shape.columns[ours].push_back(name);
  };
  const bool has_answer = columns.contains("response") || columns.contains("chosen");
  if (form == "alpaca" && (wants_text || !has_answer)) {
    take("prompt", "text");
    take("query", "text");
    return shape;
  }
  if (wants_text) refuse("holds conversations, which are no text to pretrain on; use stage: sft");
  for (const char* name : {"system", "tools", "chosen", "rejected", "images", "videos", "audios"}) {
    take(name, name);
  }
  take("kto_tag", "label");
  if (form == "alpaca") {
    take("prompt", "user");
    take("query", "user");
    take("history", "history");
    if (!columns.contains("chosen")) take("response", "assistant");
    return shape;
  }
  take("messages", "messages");
  const Json tags = entry.value("tags", Json::object());
  for (const auto& [tag, field] : {std::pair{"role_tag", "role"}, {"content_tag", "content"}}) {
    if (tags.contains(tag)) shape.message_fields[field] = word_at(tags, tag);
  }
  for (const auto& [tag, role] : {std::pair{"user_tag", "user"},
                                  {"assistant_tag", "assistant"},
                                  {"system_tag", "system"},
                                  {"observation_tag", "tool"},
                                  {"function_tag", "function_call"}}) {
    if (tags.contains(tag)) shape.roles[word_at(tags, tag)] = role;
  }
  return shape;
}

}  // namespace

void look_up_in_catalogue(DataSource& source, const ModelSpec& model) {
  const std::string name = source.path;
  if (source.label.empty()) source.label = name;
  const bool wants_text = !source.text_column.empty();
  if (source.catalogue == "ONLINE") {
    source.rows.shape = shape_of_entry(Json::object(), wants_text);
    return;
  }
  const fs::path file = find_catalogue(source.catalogue, model);
  if (!is_there(file)) {
    refuse(
        "{}: there is no such file, to say what {:?} is; correct dataset_dir, or give --data_path",
        file.string(), name);
  }
  const Json entries = read_json_object(file);
  if (!entries.contains(name)) {
    std::vector<std::string> names;
    for (const auto& entry : entries.items()) names.push_back(entry.key());
    const auto near = closest_word(name, names);
    refuse("{}: has no data set {:?}; {}", file.string(), name,
           near ? fmt::format("did you mean {}?", *near) : "add it there");
  }
  try {
    locate_entry(entries[name], source);
    source.rows.shape = shape_of_entry(entries[name], wants_text);
  } catch (const Refusal& cause) {
    refuse("{}: {} {}", file.string(), name, cause.what());
  } catch (const Json::exception& cause) {
    refuse("{}: {} has a value of the wrong kind ({}); correct it", file.string(), name,
           cause.what());
  }
}

}  // namespace xlaunch
