#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/flags.h"

namespace xlaunch {

// sbatch's options in the order given. Only those that shape the job are understood.
class SbatchOptions {
 public:
  struct Option {
    // "--nodes", also where "-N" was written.
    std::string name;
    std::optional<std::string> value;

    std::string word() const;
  };

  struct Gpus {
    int per_node = 0;
    // As the site names them; empty for any.
    std::string type;
  };

  explicit SbatchOptions(const Arguments& arguments);

  const std::vector<Option>& all() const { return options_; }
  // The last option of that name.
  std::optional<Setting> find(std::string_view name) const;
  std::optional<Setting> take(std::string_view name);
  // Adds an option that was not given.
  void suggest(std::string name, std::optional<std::string> value = std::nullopt);

  // The number of nodes; the lower end of a range.
  int nodes() const;
  bool counts_tasks() const;
  int tasks_per_node() const;
  Gpus gpus() const;
  std::optional<Seconds> time_limit() const;
  // The memory of each node.
  std::optional<int64_t> memory_bytes() const;
  // --output for this job, as far as it is known before the job starts.
  std::string log_path(std::string_view job_id) const;

 private:
  std::optional<int> count(std::string_view name) const;

  std::vector<Option> options_;
};

}  // namespace xlaunch
