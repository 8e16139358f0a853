#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "env/file.h"

namespace xlaunch {

// One line of metrics.jsonl. What is not finite is written as null.
struct Metrics {
  int64_t step = 0;
  double loss = 0;
  std::optional<double> grad_norm;
  double learning_rate = 0;
  double tokens_per_second = 0;
  double epoch = 0;
  bool skipped = false;
  std::optional<double> loss_scale;
  std::optional<double> eval_loss;
};

class MetricsFile {
 public:
  // Keeps the lines up to `step`; later ones describe updates that are about to be made again.
  MetricsFile(const std::filesystem::path& path, int64_t step);

  void append(const Metrics& metrics) const;
  // Before a checkpoint, which must not outlast the lines that lead up to it.
  void sync() const { file_.sync(); }

 private:
  File file_;
};

}  // namespace xlaunch
