#include "runtime/job/plan/spare_memory.h"

#include <algorithm>
#include <cmath>

#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

struct Limits {
  // Of the available memory. The rest is for the plan's error and, on a host, for other programs.
  double share;
  // Larger micro-batches are no faster.
  int64_t tokens;
};

constexpr Limits on_gpu{0.85, 65536};
constexpr Limits on_cpu{0.5, 4096};

// How many examples of the greatest length make room for nearly any update's share of one rank.
int64_t rows_for_whole_update(const UpdateSize& update, int64_t data_ranks) {
  constexpr double above_the_mean = 1.25;
  const DataSize& data = update.data;
  const int64_t rows = divide_up(update.global_batch, data_ranks);
  const double fill =
      static_cast<double>(data.tokens) / static_cast<double>(data.examples * data.longest);
  return std::min(
      rows, static_cast<int64_t>(std::ceil(above_the_mean * fill * static_cast<double>(rows))));
}

}  // namespace

Arrangement use_spare_memory(const JobSpec& job, const ModelConfig& model, const Layout& layout,
                             const Demand& demand, const UpdateSize& update,
                             std::optional<int64_t> earlier_tokens) {
  const Limits limits = demand.platform.is_gpu() ? on_gpu : on_cpu;
  const int64_t data_ranks = layout.mesh.data_ranks();
  const auto fits_in = [&](double share, const Layout& tried, int64_t tokens) {
    const MemoryPlan plan =
        plan_memory(model, tried, job, tokens, demand.platform,
                    can_accumulate(update.data, update.global_batch, data_ranks, tokens));
    return static_cast<double>(plan.total()) <= share * static_cast<double>(demand.available_bytes);
  };
  const auto merged_tokens = [&] {
    if (earlier_tokens && fits_in(1, layout, *earlier_tokens)) return *earlier_tokens;
    const int64_t longest = update.data.longest;
    const int64_t whole = rows_for_whole_update(update, data_ranks);
    // Only sizes that cut the update evenly are tried, each at least a tenth below the last.
    for (int64_t rows = std::min(whole, limits.tokens / longest); rows > 0;
         rows -= divide_up(rows, 10)) {
      rows = divide_up(whole, divide_up(whole, rows));
      if (rows * longest <= demand.micro_batch_tokens) break;
      if (fits_in(limits.share, layout, rows * longest)) return rows * longest;
    }
    return demand.micro_batch_tokens;
  };

  Arrangement chosen{layout,
                     job.batch.micro_batch_tokens ? demand.micro_batch_tokens : merged_tokens()};
  Layout keeping = layout;
  keeping.policy.remake = false;
  if (!job.layout.remake && fits_in(limits.share, keeping, chosen.micro_batch_tokens)) {
    chosen.layout = keeping;
  }
  return chosen;
}

}  // namespace xlaunch
