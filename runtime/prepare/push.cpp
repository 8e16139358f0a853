#include "runtime/prepare/push.h"

#include <algorithm>

#include "env/base/file.h"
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
         name == adapter_config_file || std::ranges::count(companion_files(), name) > 0;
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
  std::vector<std::string> names;
  for (const fs::path& file : model_files_in(folder))
    names.push_back(file.lexically_relative(folder));
  if (fs::exists(folder / model_card_file)) names.emplace_back(model_card_file);
  hub::Destination destination = destination_of(job);
  destination.commit(folder, names, belongs_to_a_model, "Upload a model trained with xlaunch");
  return destination.page();
}

}  // namespace xlaunch
