#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/job/settings/data_spec.h"
#include "runtime/job/settings/settings.h"

// The entries of the settings `datasets` and `eval_datasets`.
namespace xlaunch {

// The part in brackets of a split such as train[10%:500].
struct RowSlice {
  struct Bound {
    // A negative one counts from the end.
    int64_t value = 0;
    bool is_percent = false;

    bool needs_count() const { return is_percent || value < 0; }
    int64_t row_among(int64_t rows) const;
  };

  std::optional<Bound> from;
  std::optional<Bound> to;
};

// Removes the slice from the end of a split's name. Refuses one that is malformed.
RowSlice take_slice(std::string& split);

// Other names for the parts of a row.
struct RowShape {
  // If there are any, the row has only these columns. Each is made of one or more of its own, whose
  // texts are joined as lines.
  std::map<std::string, std::vector<std::string>> columns;
  // The fields of a message, as {ours: theirs}, and its roles as {theirs: ours}.
  std::map<std::string, std::string> message_fields;
  std::map<std::string, std::string> roles;
};

// Which rows of a source are used. The slice applies first, then `most`, and then the weight.
struct RowChoice {
  RowSlice slice;
  std::optional<int64_t> most;
  // How often a row is in an epoch, on average. `total` sets that so as to give so many rows.
  double weight = 1;
  std::optional<int64_t> total;
  RowShape shape;
};

struct DataSource {
  // A file, folder or glob, a Hub id, or with `catalogue` a name in that.
  std::string path;
  std::string config;
  std::string revision = "main";
  std::string split;
  std::vector<std::string> data_files;
  // The folder of a dataset_info.json in LLaMA-Factory's form.
  std::string catalogue;
  std::string label;
  RowChoice rows;
  bool has_weight = false;
  // These replace the job's, where they are given.
  std::map<std::string, std::string> column_templates;
  std::string text_column;
  std::vector<std::string> ignored_columns;
  std::optional<InstructionStyle> instruction_style;

  // The job's settings as they hold for this source.
  DataSpec applied_to(DataSpec spec) const;
};

// Refuses a bad entry by its number. Empty text has none.
std::vector<DataSource> parse_sources(std::string_view text);

// Turns a data_path or an eval_data_path that lists several paths into a list of sources, and lets
// flags that name data displace what the recipe names.
void settle_data_settings(JobSettings& settings);

}  // namespace xlaunch
