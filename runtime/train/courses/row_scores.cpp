#include "runtime/train/courses/row_scores.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>

#include "runtime/train/courses/token_work.h"

namespace xlaunch {

namespace {

// Learns nothing. It notes which rows the latest batch holds.
class RowReading final : public Objective {
 public:
  RowReading(double temperature, bool is_classifier)
      : temperature_(temperature), is_classifier_(is_classifier) {}

  int64_t terms(const TokenSource& examples, int64_t row) const override {
    return is_classifier_ ? 1 : std::ranges::count_if(examples.labels(row).subspan(1), is_target);
  }
  at::Tensor loss(const at::Tensor& log_probs, const TokenBatch& /*batch*/) const override {
    return log_probs.sum();
  }
  void prepare(TokenBatch& batch) const override {
    batch.temperature = static_cast<float>(temperature_);
    latest_rows = batch.rows;
  }

  mutable std::vector<int64_t> latest_rows;

 private:
  double temperature_;
  bool is_classifier_;
};

}  // namespace

std::optional<RowScores> score_each_row(const Classroom& room, const ServedModel& model,
                                        const TokenSource& rows, int64_t token_cap,
                                        double temperature) {
  const RowReading reading(temperature, model.config.is_classifier);
  std::vector<int64_t> numbers(rows.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<int64_t> starts(numbers.size() + 1);
  for (const int64_t row : numbers) starts[row + 1] = starts[row] + reading.terms(rows, row);

  const at::Tensor all = at::zeros({std::max<int64_t>(starts.back(), 1)}, at::kFloat);
  float* scores = all.data_ptr<float>();
  const TokenDealer dealer = room.dealer(model.model, reading);
  const Work work = dealer.deal(rows, numbers, token_cap, std::nullopt);
  for (int64_t i = 0; i < work.micro_batches; ++i) {
    const std::optional<Tape> tape = model.loop.forward(work.lesson(i).pass, Need::scores);
    if (!tape) return std::nullopt;
    if (tape->scores().numel() == 0 || !model.mesh.speaks_for_team()) continue;
    const at::Tensor own = tape->scores().cpu().contiguous();
    const float* next = own.const_data_ptr<float>();
    for (const int64_t row : reading.latest_rows) {
      std::copy_n(next, starts[row + 1] - starts[row], scores + starts[row]);
      next += starts[row + 1] - starts[row];
    }
  }
  model.agent.control().all_reduce(all).wait();

  RowScores by_row;
  by_row.reserve(numbers.size());
  for (const int64_t row : numbers) {
    by_row.emplace_back(scores + starts[row], scores + starts[row + 1]);
  }
  return by_row;
}

}  // namespace xlaunch
