#include "runtime/prepare/push.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/file.h"
#include "runtime/data/encoding/cache.h"
#include "runtime/folder/model_card.h"
#include "runtime/folder/result.h"
#include "runtime/hub/upload.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/prepare/model_source.h"

namespace xlaunch {
namespace {

hub::Destination destination_of(const JobSpec& job) {
  const PushSpec& push = job.push;
  const fs::path folder = (fs::absolute(job.output.folder).lexically_normal() / "").parent_path();
  ModelSpec online = job.model;
  online.local_files_only = false;
  return {push.repository.empty() ? folder.filename().string() : push.repository, push.branch,
          push.is_private, hub_settings(online)};
}

// Left beside the new files, an earlier model's could be loaded in their place.
bool belongs_to_a_model(const std::string& name) {
  return (is_weights_file(name) && name.find('/') == std::string::npos) ||
         name.starts_with("pytorch_model") || name.starts_with("additional_chat_templates/") ||
         name == "adapter_model.bin" || name == adapter_config_file ||
         std::ranges::count(companion_files(), name) > 0;
}

// An adapter names a local base by its whole path, which tells of its owner's machine.
fs::path without_local_base(const fs::path& config_file, const fs::path& scratch) {
  Json config = read_json_object(config_file);
  Json& base = config["base_model_name_or_path"];
  if (!base.is_string() || !base.get<std::string>().starts_with('/')) return config_file;
  base = (fs::path(base.get<std::string>()) / "").parent_path().filename().string();
  notice("the adapter's base is a local folder, so the upload names it only as {}", base.dump());
  const fs::path copy = scratch / adapter_config_file;
  write_file_atomically(copy, config.dump(2) + "\n");
  return copy;
}

}  // namespace

void check_push(const JobSpec& job) {
  destination_of(job);
}

std::string push_result(const JobSpec& job) {
  const fs::path folder = job.output.folder;
  if (!holds_whole_model(folder) ||
      (is_run_folder(folder) && !guess_result(folder).is_final_model)) {
    refuse(
        "{0}: has no finished model at its top; push the folder that `xlaunch export {0} FOLDER` "
        "writes",
        folder.string());
  }
  std::map<std::string, fs::path> paths;
  for (const fs::path& file : model_files_in(folder)) paths[file.lexically_relative(folder)] = file;
  if (fs::exists(folder / model_card_file)) paths[model_card_file] = folder / model_card_file;
  hub::Destination destination = destination_of(job);
  const CacheScratch scratch;
  if (const auto config = paths.find(adapter_config_file); config != paths.end()) {
    config->second = without_local_base(config->second, scratch.path());
  }
  destination.commit(paths, belongs_to_a_model, "Upload a model trained with xlaunch");
  if (!job.push.is_private) {
    notice("the repository {}",
           destination.is_private()
               ? "was private, and stays so; its settings on the Hub change that"
               : "is public");
  }
  return destination.page();
}

}  // namespace xlaunch
