#pragma once

#include <filesystem>
#include <string>

#include "runtime/hub/http.h"
#include "runtime/hub/hub_error.h"
#include "runtime/hub/hub_settings.h"
#include "runtime/hub/repo_cache.h"

namespace xlaunch::hub {

// A model on the Hub, held at one commit so that its files belong together. Throws Unavailable.
class Repository {
 public:
  // Finds the revision's commit and fetches config.json. If the Hub does not give it and the cache
  // has it, says so and works from the cache alone.
  Repository(std::string id, std::string revision, HubSettings settings);

  std::filesystem::path folder() const { return cache_.snapshot(commit_); }
  bool is_cached(const std::string& name) const;

  // Brings a file into `folder`. False if the model has no such file or, offline, the cache has
  // not.
  bool fetch(const std::string& name);
  [[noreturn]] void refuse_missing(const std::string& name) const;

  // Makes this commit the one that offline runs get. Until then they keep an older, complete one.
  void mark_complete() const { cache_.note_commit(revision_, commit_); }

 private:
  std::string url_of(const std::string& revision, const std::string& name) const;
  Response head_with_retries(const std::string& url);
  void resolve_online(bool has_cached_copy);
  void store(const std::string& name, const Response& head);
  // Cause and remedy.
  std::pair<std::string, std::string> explain(const Response& response) const;

  std::string id_;
  std::string revision_;
  HubSettings settings_;
  RepoCache cache_;
  HttpClient client_;
  std::string commit_;
  std::string why_offline_;
  bool has_answered_ = false;
};

}  // namespace xlaunch::hub
