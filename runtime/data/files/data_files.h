#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/data/files/file_names.h"

namespace xlaunch {

// A file's device and inode, which every name of it shares.
using FileIdentity = std::pair<uint64_t, uint64_t>;

struct DataFile {
  std::filesystem::path path;
  FileIdentity identity;
  DataSplit split = DataSplit::unnamed;
};

struct FoundFiles {
  enum class NamedBy { file, folder, glob };

  NamedBy named_by = NamedBy::file;
  // Each file once, in an order that is the same on every machine. Some may be unreadable.
  std::vector<DataFile> files;
  LeftOut left_out;
};

// Where a job writes. What lies there is no data, though it may lie within the data's folder.
struct OwnFolders {
  std::filesystem::path output;
  std::vector<std::filesystem::path> caches;
};

// The files that a path names: itself, a folder's data files at any depth and through links, or a
// glob's matches. A file's split comes from the part of its name that `path` does not spell out.
// Refuses a path that gives none.
FoundFiles find_data_files(const std::string& path, const OwnFolders& own);

// The existing path that a missing one most likely misspells.
std::optional<std::filesystem::path> similar_path(const std::filesystem::path& path);

}  // namespace xlaunch
