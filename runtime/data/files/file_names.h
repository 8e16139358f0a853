#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// What the name of a file says about it, in a folder and on the Hub alike.

namespace xlaunch {

// `foreign` is an archive or a table in a format that is not read.
enum class Format { parquet, arrow, json, csv, tsv, text, foreign, unknown };

struct FileKind {
  Format format = Format::unknown;
  // The extension that follows the format's own, such as ".gz"; empty if there is none.
  std::string compression;

  bool is_readable() const;
};

FileKind kind_of(const std::filesystem::path& file);

// A README, a licence or a data set's description of itself, whatever its extension.
bool describes_data(const std::filesystem::path& file);

// Gives the remedy for a file whose kind is not readable.
[[noreturn]] void refuse_unreadable(const std::filesystem::path& file);

enum class DataSplit { unnamed, train, validation, test };

constexpr bool is_held_out(DataSplit split) {
  return split == DataSplit::validation || split == DataSplit::test;
}

// The runs of a name between the separators of the datasets library, in lower case.
std::vector<std::string> words_of(std::string_view name);

// The split of each of a data set's files, from the datasets library's keywords in its relative
// path. That library can put a file into two splits, or training_data/test.csv into train; here the
// last keyword decides, and a folder overrules its files only where folders tell the splits apart.
// The words in `ignored` count as no keyword.
std::vector<DataSplit> splits_of_files(const std::vector<std::filesystem::path>& files,
                                       const std::set<std::string>& ignored = {});

// The files that lie among a job's data and are not read, so that the user learns of each.
class LeftOut {
 public:
  void add(std::string why, std::string name) { names_[std::move(why)].push_back(std::move(name)); }
  // Prints a line for each reason. `place` is the path or the data set that the job names.
  void announce(std::string_view place) const;

 private:
  std::map<std::string, std::vector<std::string>> names_;
};

inline constexpr const char* glob_characters = "*?[{";

// A shell's expansion, with braces, a tilde, and ** for any number of folders. In no order.
std::vector<std::filesystem::path> expand_glob(const std::string& pattern);

// Whether a folder is, through a link, one that the path to it has already passed or lies in.
bool leads_back(const std::filesystem::path& folder);

}  // namespace xlaunch
