#pragma once

#include <cstdint>
#include <string>

namespace xlaunch {

// Where the model comes from. An empty string means that the setting was not given.
struct ModelSpec {
  std::string name_or_path;
  std::string revision;
  std::string cache_dir;
  bool local_files_only = false;
};

// Where the rows come from, and how they become examples.
struct DataSpec {
  std::string path;
  std::string eval_path;
  int64_t max_length = 0;
};

}  // namespace xlaunch
