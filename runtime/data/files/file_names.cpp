#include "runtime/data/files/file_names.h"

#include <fmt/ranges.h>
#include <glob.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <ranges>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/words.h"

namespace xlaunch {
namespace {

constexpr std::string_view read_compressions = ".gz .gzip .zst .zstd .bz2 .lz4";
constexpr std::string_view other_compressions = ".xz .lzma .br .lz .zip .7z .rar";

Format format_of(std::string_view extension) {
  if (is_listed(extension, ".parquet .pq")) return Format::parquet;
  if (is_listed(extension, ".arrow .arrows .feather")) return Format::arrow;
  if (is_listed(extension, ".jsonl .json .ndjson .jsonlines")) return Format::json;
  if (extension == ".csv") return Format::csv;
  if (extension == ".tsv") return Format::tsv;
  if (extension == ".txt") return Format::text;
  const bool is_foreign =
      is_listed(extension, ".tar .tgz .orc .avro .lance .h5 .hdf5 .xlsx .xls .ods .sqlite");
  return is_foreign ? Format::foreign : Format::unknown;
}

DataSplit last_split_named(const fs::path& path, const std::set<std::string>& ignored) {
  DataSplit split = DataSplit::unnamed;
  std::string before;
  for (const std::string& word : words_of(path.native())) {
    const bool ends_held_out = word == "out" && is_listed(before, "held hold");
    before = word;
    if (ignored.contains(word)) continue;
    if (is_listed(word, "train training trainset")) {
      split = DataSplit::train;
    } else if (ends_held_out ||
               is_listed(word, "validation valid dev val heldout holdout devset valset")) {
      split = DataSplit::validation;
    } else if (is_listed(word, "test testing eval evaluation testset evalset testdata")) {
      split = DataSplit::test;
    }
  }
  return split;
}

using Paths = std::vector<fs::path>;

Paths expand_one_level(const std::string& pattern) {
  const auto stops_at = [](const char*, int code) { return code == EACCES ? 1 : 0; };
  glob_t matches{};
  Paths paths;
  const int code =
      ::glob(pattern.c_str(), GLOB_NOSORT | GLOB_BRACE | GLOB_TILDE, stops_at, &matches);
  if (code == 0) paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  ::globfree(&matches);
  if (code == GLOB_ABORTED) {
    refuse("{}: reaches a folder that you may not read; check its permissions", pattern);
  }
  return paths;
}

std::string escaped(std::string_view path) {
  std::string text;
  for (const char c : path) {
    if (std::string_view("*?[{\\~").find(c) != std::string_view::npos) text += '\\';
    text += c;
  }
  return text;
}

}  // namespace

bool FileKind::is_readable() const {
  return format != Format::foreign && !is_listed(compression, other_compressions);
}

FileKind kind_of(const fs::path& file) {
  const std::string last = to_lower(file.extension().native());
  const bool is_read = is_listed(last, read_compressions);
  if (!is_read && !is_listed(last, other_compressions)) return {format_of(last)};
  const std::string inner = to_lower(file.stem().extension().native());
  const Format format = format_of(inner);
  if (format != Format::unknown) return {format, last};
  if (!is_read) return {Format::foreign, last};
  // Shards such as part-0001.gz hold JSON Lines.
  const bool has_no_format = inner.empty() || is_digits(inner.substr(1));
  return {has_no_format ? Format::json : Format::unknown, last};
}

bool describes_data(const fs::path& file) {
  const std::string name = to_lower(file.filename().native());
  if (is_listed(name, "config.json dataset_info.json dataset_infos.json dataset_dict.json")) {
    return true;
  }
  // Both are what the datasets library leaves in a folder of save_to_disk.
  const bool is_state =
      name == "state.json" || (name.starts_with("cache-") && name.ends_with(".arrow"));
  if (is_state && is_there(file.parent_path() / "dataset_info.json")) return true;
  const Format format = kind_of(file).format;
  if (format != Format::text && format != Format::unknown) return false;
  const std::vector<std::string> words = words_of(name);
  return name.ends_with(".md") ||
         (!words.empty() && is_listed(words.front(), "readme license licence copying")) ||
         is_listed(fs::path(name).stem().native(),
                   "notice authors citation changelog requirements checksums md5sums sha256sums");
}

void refuse_unreadable(const fs::path& file) {
  const FileKind kind = kind_of(file);
  const bool is_packed =
      !kind.compression.empty() || is_listed(file.extension().native(), ".tar .tgz");
  refuse("{}: is in a format that is not read; {}, or name only the other files with a glob",
         file.string(), is_packed ? "unpack it" : "save it as JSON Lines, CSV or Parquet");
}

std::vector<std::string> words_of(std::string_view name) {
  std::string spaced = to_lower(name);
  std::ranges::replace_if(
      spaced, [](unsigned char c) { return c < 0x80 && std::isalpha(c) == 0; }, ' ');
  auto words = pieces<std::string>(spaced, ' ');
  std::erase(words, "");
  return words;
}

std::vector<DataSplit> splits_of_files(const std::vector<fs::path>& files,
                                       const std::set<std::string>& ignored) {
  std::vector<DataSplit> splits;
  splits.reserve(files.size());
  for (const fs::path& file : files) {
    splits.push_back(last_split_named(file.parent_path(), ignored));
  }
  const bool folders_tell_apart =
      std::ranges::any_of(splits, is_held_out) && !std::ranges::all_of(splits, is_held_out);
  for (size_t i = 0; i < files.size(); ++i) {
    if (folders_tell_apart && splits[i] != DataSplit::unnamed) continue;
    const DataSplit own = last_split_named(files[i].stem(), ignored);
    if (own != DataSplit::unnamed) splits[i] = own;
  }
  return splits;
}

void LeftOut::announce(std::string_view place) const {
  constexpr size_t most_named = 100;
  for (const auto& [why, listed] : names_) {
    const std::set<std::string> names(listed.begin(), listed.end());
    notice("{}: left out ({}): {}{}", place, why,
           fmt::join(names | std::views::take(most_named), " "),
           names.size() > most_named ? fmt::format(" and {} more", names.size() - most_named) : "");
  }
}

Paths expand_glob(const std::string& pattern) {
  const size_t at = ("/" + pattern).find("/**/");
  if (at == std::string::npos) return expand_one_level(pattern);
  const std::string before = pattern.substr(0, at);
  Paths paths = expand_glob(before + pattern.substr(at + 3));
  for (const fs::path& match : expand_one_level(before + "*")) {
    if (std::error_code ignored; !fs::is_directory(match, ignored) || leads_back(match)) continue;
    std::ranges::move(expand_glob(escaped(match.native()) + "/" + pattern.substr(at)),
                      std::back_inserter(paths));
  }
  return paths;
}

bool leads_back(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_symlink(folder, ignored)) return false;
  const fs::path target = fs::canonical(folder, ignored);
  // Only the folders that the path spells count, which the working folder need not be.
  for (fs::path passed = folder.parent_path();; passed = passed.parent_path()) {
    const fs::path real = fs::canonical(passed.empty() ? "." : passed, ignored);
    if (std::ranges::mismatch(target, real).in1 == target.end()) return true;
    if (!passed.has_relative_path() || !passed.has_parent_path()) return false;
  }
}

}  // namespace xlaunch
