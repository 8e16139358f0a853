#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/hub/repository.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// A model's folder, which for a Hub model fills step by step, so that cheap checks can come first.
class ModelSource {
 public:
  // Afterwards a Hub model's config.json is there. A folder wins over a Hub id of the same name.
  explicit ModelSource(const ModelSpec& spec);

  const std::filesystem::path& folder() const { return folder_; }
  bool is_local() const { return !repository_; }
  // Empty for a folder.
  std::string commit() const { return is_local() ? "" : folder_.filename(); }

  // Refuses a Hub model that lacks this file.
  void fetch(const std::string& name);
  void fetch_companions();
  void fetch_weights();

 private:
  std::optional<hub::Repository> repository_;
  std::filesystem::path folder_;
};

// The job's model. An adapter's run resumes on the commit that it began with, though the Hub's
// branch may have moved since.
ModelSpec base_of(const JobSpec& job);

// The environment's, with the cache and the offline switch of the job.
hub::HubSettings hub_settings(const ModelSpec& spec);

}  // namespace xlaunch
