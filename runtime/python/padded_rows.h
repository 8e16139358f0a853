#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/data/examples/prefix_tree.h"
#include "runtime/job/model/model_config.h"

namespace xlaunch {

// A batch as transformers takes it. Each list is [rows, columns], and a place is an index in them.
struct PaddedBatch {
  int64_t columns = 0;
  std::span<const int64_t> ids;
  // What each place predicts, or ignored_label.
  std::span<const int64_t> targets;
  // Either may be empty.
  std::span<const int64_t> mask;
  std::span<const int64_t> positions;
  // Whether the model takes a position of 0 within a row for the start of another example.
  bool separates_packed = false;
};

// The examples in such a batch, without their padding.
class PaddedRows {
 public:
  PaddedRows(const PaddedBatch& batch, const ModelConfig& model);

  // Why the native blocks would not give the module's result, if they would not.
  const std::string& objection() const { return objection_; }
  std::vector<ExampleView> examples() const;
  // For each token of each example in turn, its place; -1 for one that only carries a last target.
  const std::vector<int64_t>& places() const { return places_; }
  // For each target in turn, the place that predicts it.
  const std::vector<int64_t>& predictors() const { return predictors_; }
  // The same for the same examples.
  int64_t digest() const;

 private:
  std::string read_row(const PaddedBatch& batch, int64_t first, const ModelConfig& model);
  void add_example(const PaddedBatch& batch, int64_t begin, int64_t end);

  std::string objection_;
  std::vector<int32_t> ids_;
  std::vector<int32_t> labels_;
  std::vector<int64_t> offsets_{0};
  std::vector<int64_t> places_;
  std::vector<int64_t> predictors_;
};

}  // namespace xlaunch
