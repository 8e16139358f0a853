#include "runtime/data/files/data_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "runtime/data/files/byte_stream.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {
namespace {

using Paths = std::vector<fs::path>;
using NamedBy = FoundFiles::NamedBy;

constexpr const char* results_reason = "part of a run, a model or the cache";
// Links can give a folder several names, each of which may name a split. Folders that all link to
// each other would give it countless ones.
constexpr int most_names_of_a_folder = 16;

FileIdentity identity_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    refuse("{}: {}; check the path, and where it leads if it is a link", path.string(),
           std::strerror(errno));
  }
  return {status.st_dev, status.st_ino};
}

bool holds_run_or_model(const fs::path& folder) {
  const auto has = [&](const char* name) { return is_there(folder / name); };
  return (has(record_file) && (has(metrics_file) || has(summary_file))) ||
         has("adapter_config.json") ||
         (has("config.json") && (has("tokenizer.json") || has("model.safetensors")));
}

// The names that runs and models give to files and folders that could pass for data.
bool is_name_of_result(const std::string& name) {
  constexpr auto names = std::to_array<std::string_view>(
      {record_file, metrics_file, completions_file, summary_file, "history", "trace.json",
       "adapter_config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
       "added_tokens.json", "special_tokens_map.json", "vocab.json", "merges.txt",
       "chat_template.json", "processor_config.json", "preprocessor_config.json",
       "video_preprocessor_config.json"});
  return std::ranges::count(names, name) > 0 || name.starts_with("checkpoint-") ||
         name.starts_with("superseded-") || name.ends_with(".index.json");
}

// Collects the data files under `root`, and notes all else that it meets.
class Search {
 public:
  Search(fs::path root, const OwnFolders& own, LeftOut& left_out)
      : root_(std::move(root)), own_(own), left_out_(left_out) {}

  // From the root, unless a brace in a glob led out of it.
  fs::path relative(const fs::path& path) const {
    const fs::path name = path.lexically_relative(root_);
    return name.empty() ? path : name;
  }

  const Paths& files() const { return files_; }

  void add_folder(const fs::path& folder) {
    if (++visits_[identity_of(folder)] > most_names_of_a_folder) return;
    std::error_code error;
    Paths entries(fs::directory_iterator(folder, error), {});
    if (error) refuse("{}: {}; check its permissions", folder.string(), error.message());
    std::ranges::sort(entries);
    for (const fs::path& entry : entries) {
      const std::string name = entry.filename();
      std::error_code ignored;
      const bool is_folder = fs::is_directory(entry, ignored);
      if (name.starts_with('.') || (is_folder && name.starts_with("__"))) {
        const bool may_hold_data = is_folder || kind_of(entry).format != Format::unknown;
        if (may_hold_data && name != ".git") leave_out("hidden", entry);
      } else {
        add(entry, /*is_matched=*/false);
      }
    }
  }

  void add_match(const fs::path& match) {
    fs::path folder = root_;
    for (const fs::path& name : relative(match).parent_path()) {
      folder /= name;
      if (is_result(folder)) return leave_out(results_reason, folder);
    }
    add(match.has_filename() ? match : match.parent_path(), /*is_matched=*/true);
  }

 private:
  void leave_out(const char* why, const fs::path& path) { left_out_.add(why, path); }

  bool is_result(const fs::path& path) const {
    const auto holds_results = [&](const fs::path& folder) {
      return is_same_file(folder, own_.output) || holds_run_or_model(folder);
    };
    std::error_code ignored;
    const fs::path real = fs::canonical(path, ignored);
    for (const fs::path& named : {fs::absolute(path), real}) {
      if (is_name_of_result(named.filename()) && holds_results(named.parent_path())) return true;
    }
    const auto is_this = [&](const fs::path& cache) { return is_same_file(path, cache); };
    return fs::is_directory(path, ignored) &&
           (holds_results(path) || std::ranges::any_of(own_.caches, is_this));
  }

  // A glob vouches for a file with any extension.
  void add(const fs::path& path, bool is_matched) {
    std::error_code ignored;
    // A broken link without an extension may stand for a folder that is not mounted.
    if (!path.has_extension()) identity_of(path);
    if (is_result(path)) {
      leave_out(results_reason, path);
    } else if (!fs::is_directory(path, ignored)) {
      const bool is_data = is_matched || kind_of(path).format != Format::unknown;
      if (is_data && !describes_data(path)) {
        files_.push_back(path);
      } else {
        leave_out("not a data file by its name", path);
      }
    } else if (leads_back(path)) {
      leave_out("a link to a folder above it", path);
    } else {
      add_folder(path);
    }
  }

  fs::path root_;
  const OwnFolders& own_;
  LeftOut& left_out_;
  Paths files_;
  std::map<FileIdentity, int> visits_;
};

DataFile examine(const fs::path& path, DataSplit split) {
  DataFile file{path, identity_of(path), split};
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
    refuse("{}: is not a regular file, and data is read twice; save it to one", path.string());
  }
  return file;
}

// Unpacking often leaves the compressed file beside the plain one.
bool is_packed_copy(const fs::path& file, const std::set<fs::path>& all) {
  const FileKind kind = kind_of(file);
  const fs::path plain = fs::path(file).replace_extension();
  return !kind.compression.empty() && all.contains(plain) &&
         (!kind.is_readable() || have_same_content(file, plain));
}

// Keeps each file once. It is held out if any of its names says so.
void add_files(FoundFiles& found, const Search& search, const std::set<std::string>& spelt) {
  const std::set<fs::path> all(search.files().begin(), search.files().end());
  Paths paths(all.begin(), all.end());
  // part-2 comes before part-10.
  std::ranges::sort(paths, [](const fs::path& a, const fs::path& b) {
    return ::strverscmp(a.c_str(), b.c_str()) < 0;
  });
  Paths names;
  for (const fs::path& path : paths) names.push_back(search.relative(path));
  const std::vector<DataSplit> splits = splits_of_files(names, spelt);

  std::map<FileIdentity, size_t> places;
  for (size_t i = 0; i < paths.size(); ++i) {
    DataFile file = examine(paths[i], splits[i]);
    if (is_packed_copy(file.path, all)) {
      found.left_out.add("a compressed copy of the file beside it", file.path);
      continue;
    }
    const auto [place, is_new] = places.emplace(file.identity, found.files.size());
    if (is_new) {
      found.files.push_back(std::move(file));
      continue;
    }
    DataFile& kept = found.files[place->second];
    if (file.split > kept.split) std::swap(file, kept);
    found.left_out.add("a second name of a file", file.path);
  }
}

FoundFiles files_matching(const std::string& pattern, const OwnFolders& own) {
  const Paths matches = expand_glob(pattern);
  if (matches.empty()) refuse("{}: matches no file; check the pattern", pattern);
  const size_t fixed = pattern.rfind('/', pattern.find_first_of(glob_characters)) + 1;
  const Paths root = expand_glob(pattern.substr(0, fixed));

  FoundFiles found{NamedBy::glob};
  Search search(root.empty() ? "." : root.front(), own, found.left_out);
  for (const fs::path& match : matches) search.add_match(match);
  const std::vector<std::string> spelt = words_of(pattern.substr(fixed));
  add_files(found, search, {spelt.begin(), spelt.end()});
  return found;
}

FoundFiles files_at(const fs::path& path, const OwnFolders& own) {
  if (!fs::is_directory(path)) return {NamedBy::file, {examine(path, DataSplit::unnamed)}};
  FoundFiles found{NamedBy::folder};
  Search search(path, own, found.left_out);
  search.add_folder(path);
  add_files(found, search, {});
  return found;
}

}  // namespace

std::optional<fs::path> similar_path(const fs::path& path) {
  if (!path.has_filename()) {
    return path.has_relative_path() ? similar_path(path.parent_path()) : std::nullopt;
  }
  std::vector<std::string> siblings;
  std::error_code ignored;
  for (const auto& entry :
       fs::directory_iterator(path.has_parent_path() ? path.parent_path() : ".", ignored)) {
    siblings.push_back(entry.path().filename());
  }
  const auto close = closest_word(path.filename().string(), siblings);
  return close ? std::optional(path.parent_path() / *close) : std::nullopt;
}

FoundFiles find_data_files(const std::string& path, const OwnFolders& own) {
  const bool is_glob = !is_there(path) && path.find_first_of(glob_characters) != std::string::npos;
  // A path that no shell has seen may begin with a tilde.
  const Paths named = is_glob || is_there(path) ? Paths{path} : expand_glob(path);
  if (!is_glob && (named.empty() || !is_there(named.front()))) {
    const auto close = named.empty() ? similar_path(path) : std::nullopt;
    refuse("{}: no such data file or folder; {}", path,
           close ? fmt::format("did you mean {}?", close->string()) : "check the path");
  }
  FoundFiles found = is_glob ? files_matching(path, own) : files_at(named.front(), own);
  if (found.files.empty()) {
    found.left_out.announce(path);
    refuse("{}: holds no JSON, CSV, TSV, Parquet, Arrow or text file with data; name the data file",
           path);
  }
  return found;
}

}  // namespace xlaunch
