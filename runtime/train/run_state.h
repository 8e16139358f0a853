#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "runtime/spec/batches.h"

namespace xlaunch {

// What the training loop carries from one update to the next, beside the Learner. Randomness is
// counter-based, so the seed among the settings is all of its state.
struct RunState {
  std::string model_fingerprint;
  std::string data_fingerprint;
  std::map<std::string, std::string> settings;
  int64_t global_batch = 0;
  DataPosition position;
  int64_t tokens = 0;

  // The finite losses since the last line of metrics.
  double unlogged_loss = 0;
  int64_t unlogged_updates = 0;
  std::optional<double> first_loss;
  std::optional<double> last_loss;

  std::optional<double> first_eval_loss;
  std::optional<double> last_eval_loss;
  int64_t last_eval_step = 0;
  std::optional<double> best_eval_loss;
  int64_t best_step = 0;
  int64_t evaluations_without_gain = 0;

  std::string serialize() const;
  // Empty for state that a program other than `xlaunch train` saved.
  static std::optional<RunState> parse(const std::string& text);
};

}  // namespace xlaunch
