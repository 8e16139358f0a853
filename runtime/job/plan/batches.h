#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/job/plan/pacing.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// What messages call those among whom an update's rows are dealt.
inline const char* name_of_teams(const JobSpec& job) {
  return job.layout.context > 1 ? "teams of cp_size ranks" : "data ranks";
}

// Examples per update. Refuses batch numbers that cannot all hold, saying where each came from.
int64_t global_batch_size(const JobSpec& job, int64_t teams);

// What examples take of a micro-batch, in tokens. Only the sharing that is certain counts.
struct ExampleCosts {
  // At the most.
  int64_t of(int64_t examples) const;

  double mean = 0;
  int64_t longest = 0;
  // Each `group` neighbours share so many tokens of the longest.
  int64_t shared = 0;
  int64_t group = 1;
};

// The most tokens in one rank's micro-batch. Refuses a cap that the longest example exceeds.
int64_t micro_batch_tokens(const JobSpec& job, int64_t global_batch, int64_t teams,
                           const ExampleCosts& costs);

// How far training has come through the data. It does not depend on the layout.
struct DataPosition {
  int64_t epoch = 0;
  int64_t row = 0;  // in this epoch's order
  // The updates that have been made from the rows that begin there, where those serve several.
  int64_t uses = 0;
};

// The updates from `position` until the job's epochs are complete. Refuses a job that would drop
// all of its `rows`.
int64_t updates_left(const JobSpec& job, int64_t rows, int64_t global_batch, DataPosition position);

// The numbers of so many rows, in the order in which an epoch takes them.
std::vector<int64_t> order_of_epoch(const JobSpec& job, int64_t rows, int64_t epoch);

// Which rows make up each update. Every row counts once an epoch.
class DataOrder {
 public:
  DataOrder(const JobSpec& job, int64_t rows, int64_t global_batch, DataPosition position);

  // The next update's rows; fewer than usual at the end of an epoch.
  std::vector<int64_t> peek() const;
  // Counts an update, and goes on to the next rows if it was the last that these serve.
  void advance();

  DataPosition position() const { return position_; }
  double epochs_done() const;

 private:
  void start_epoch(int64_t epoch);
  int64_t rows_at_hand() const;
  void leave_spent_rows();

  bool shuffle_;
  bool drop_last_;
  uint64_t seed_;
  Pacing pacing_;
  DataPosition position_;
  std::vector<int64_t> order_;
};

// deal[micro-batch][rank] holds indices into the dealt lengths, in rising order; it may be empty.
using Deal = std::vector<std::vector<std::vector<size_t>>>;

// Deals examples so that ranks get about equally many tokens in equally many micro-batches, as few
// as `token_cap` allows. The result depends on nothing but the arguments.
Deal deal_examples(std::span<const int64_t> lengths, int64_t ranks, int64_t token_cap);

// What one rank gets of one micro-batch.
struct Bin {
  int64_t tokens = 0;
  std::vector<size_t> examples;
};

// Gives each bin a rank and a micro-batch.
Deal deal_bins(std::vector<Bin> bins, int64_t ranks);

}  // namespace xlaunch
