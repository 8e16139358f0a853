#pragma once

#include <filesystem>
#include <string>

#include "runtime/hub/http.h"
#include "runtime/hub/hub_settings.h"
#include "runtime/hub/repo_cache.h"

namespace xlaunch::hub {

// A model or a data set on the Hub, held at one commit so that its files belong together. Throws
// Unavailable.
class Repository {
 public:
  // Finds the revision's commit, and fetches a model's config.json or a data set's listing. If the
  // Hub does not give it and the cache has it, says so and works from the cache alone.
  Repository(RepoKind kind, std::string id, std::string revision, HubSettings settings);

  // Of a data set: the JSON in which the Hub gives its card, with all files as `siblings`.
  const std::string& listing() const { return listing_; }

  std::filesystem::path folder() const { return cache_.snapshot(commit_); }
  bool is_cached(const std::string& name) const;

  // Brings a file into `folder`. False if the Hub has no such file or, offline, the cache has not.
  bool fetch(const std::string& name);
  // For a file that changes the result and that a model need not have. Refuses to go on without one
  // that the model has, or may have for all that a failing Hub has told.
  void fetch_if_it_exists(const std::string& name);
  // Brings the files in a model's subfolder, which most models lack. `usual` is the path of the one
  // to ask for where the server lists no folders. Offline, the cache's files must do.
  void fetch_subfolder(const std::string& usual);
  [[noreturn]] void refuse_missing(const std::string& name) const;

  // Makes this commit the one that offline runs get. Until then they keep an older, complete one.
  void mark_complete() const { cache_.note_commit(revision_, commit_); }

 private:
  std::string url_of(const std::string& revision, const std::string& name) const;
  Response head_with_retries(const std::string& url);
  Response with_retries(const std::function<Response()>& request);
  // Each takes its commit from a good answer.
  Response ask_for_model(bool has_cached_copy);
  Response ask_for_dataset(bool has_cached_copy);
  Response get_text(const std::string& url, std::string& text, bool retries);
  void resolve_online(bool has_cached_copy);
  bool is_model() const { return kind_ == RepoKind::model; }
  std::string page() const;
  void store(const std::string& name, const Response& head);
  // Cause and remedy.
  std::pair<std::string, std::string> explain(const Response& response) const;

  RepoKind kind_;
  std::string id_;
  std::string revision_;
  HubSettings settings_;
  RepoCache cache_;
  HttpClient client_;
  std::string commit_;
  std::string listing_;
  std::string why_offline_;
  // The cached copy is in use after one failure, and a file that it lacks is worth another try.
  bool may_ask_again_ = false;
  bool has_answered_ = false;
};

}  // namespace xlaunch::hub
