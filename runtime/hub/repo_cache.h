#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/file.h"
#include "runtime/hub/http.h"

namespace xlaunch::hub {

inline constexpr size_t listing_limit_bytes = size_t{64} << 20;

// Requests a URL, and sets `body` to that of a good answer.
using AskForText = std::function<Response(const std::string& url, std::string& body)>;

// Adds the path of every file in a commit's tree to `paths`, page by page. Returns the last answer,
// which is good only if the list is whole.
Response list_tree(const std::string& tree_url, const AskForText& ask,
                   std::vector<std::string>& paths);

// Whatever becomes part of a path in the cache passes one of these first.
bool is_repo_id(std::string_view text);
bool is_revision(std::string_view text);
bool is_commit(std::string_view text);
bool is_etag(std::string_view text);
bool is_file_name(std::string_view text);
bool is_file_path(std::string_view text);

enum class RepoKind { model, dataset };

// One repository's part of the cache, laid out as huggingface_hub does: refs/<branch> holds a
// commit, and snapshots/<commit>/<file> links to blobs/<etag>.
class RepoCache {
 public:
  RepoCache(const fs::path& cache, RepoKind kind, std::string_view repo_id);

  std::optional<std::string> commit_of(const std::string& revision) const;
  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  fs::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  // Our own addition: the Hub's description of a commit, without which a snapshot that lacks some
  // of a data set's files would look whole.
  fs::path listing(const std::string& commit) const { return folder_ / ".listings" / commit; }
  bool is_known_absent(const std::string& commit, const std::string& name) const;
  // Whether the commit has the file, if an earlier answer or huggingface_hub's list of its files
  // shows that. For when nobody can be asked: a mirror's word counts too.
  std::optional<bool> had_file(const std::string& commit, const std::string& name) const;

  // These only spare later requests, so a read-only cache is no error.
  void note_commit(const std::string& revision, const std::string& commit) const;
  void note_listing(const std::string& commit, std::string_view text) const;
  void note_absent(const std::string& commit, const std::string& name) const;
  // A mirror's plain 404 may not last, so it is kept apart from the Hub's own word.
  void note_not_served(const std::string& commit, const std::string& name) const;

  // The lock that huggingface_hub takes for that blob. Makes the folders that a download needs.
  FileLock lock_blob(const std::string& etag, std::string_view label) const;
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;

 private:
  fs::path folder_;
  fs::path locks_;
};

}  // namespace xlaunch::hub
