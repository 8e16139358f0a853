#pragma once

#include <cstdint>
#include <map>
#include <optional>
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
  double eval_fraction = 0;
  int64_t max_length = 0;
  std::string chat_template_path;
  std::string text_column;
  // If any, the columns that replace a row's own, each from a template over those.
  std::map<std::string, std::string> column_templates;
  // Empty: true for the rows that have such a part.
  std::optional<bool> completion_only_loss;
  std::optional<bool> assistant_only_loss;
  bool skip_bad_rows = false;
};

}  // namespace xlaunch
