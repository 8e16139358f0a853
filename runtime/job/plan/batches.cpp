#include "runtime/job/plan/batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

#include "env/base/error.h"
#include "runtime/tensors/random.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

// Puts each example, longest first, into the emptiest bin.
std::vector<Bin> fill_bins(std::span<const int64_t> lengths,
                           const std::vector<size_t>& longest_first, int64_t count) {
  std::vector<Bin> bins(count);
  using Load = std::pair<int64_t, size_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> emptiest;
  for (size_t bin = 0; bin < bins.size(); ++bin) emptiest.emplace(0, bin);
  for (const size_t example : longest_first) {
    const size_t bin = emptiest.top().second;
    emptiest.pop();
    bins[bin].tokens += lengths[example];
    bins[bin].examples.push_back(example);
    emptiest.emplace(bins[bin].tokens, bin);
  }
  return bins;
}

// Not std::shuffle, whose result differs between standard libraries: checkpoints rely on this.
void shuffle_rows(std::vector<int64_t>& order, uint64_t seed, int64_t epoch) {
  const RandomKey key = RandomKey(seed).fold("order").fold(epoch);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[key.bits(i) % i]);
}

// In an epoch, or in the `rows` that are left of one.
int64_t updates_in(int64_t rows, const Pacing& pacing, bool drops_last) {
  if (rows <= 0) return 0;
  return rows / pacing.rows * pacing.updates_from(pacing.rows) +
         (drops_last ? 0 : pacing.updates_from(rows % pacing.rows));
}

}  // namespace

int64_t global_batch_size(const JobSpec& job, int64_t teams) {
  const BatchSpec& batch = job.batch;
  const int64_t product = batch.per_device * batch.accumulation * teams;
  if (batch.global && *batch.global != product && job.settings.has("per_device_train_batch_size") &&
      job.settings.has("gradient_accumulation_steps")) {
    refuse("{} contradicts {} x {} x {} {} = {}; leave one of the three out",
           job.settings.describe("global_batch_size"),
           job.settings.describe("per_device_train_batch_size"),
           job.settings.describe("gradient_accumulation_steps"), teams, name_of_teams(job),
           product);
  }
  return batch.global.value_or(batch_of_whole_groups(job, product));
}

int64_t ExampleCosts::of(int64_t examples) const {
  return divide_up(examples, group) * shared + examples * (longest - shared);
}

int64_t micro_batch_tokens(const JobSpec& job, int64_t global_batch, int64_t teams,
                           const ExampleCosts& costs) {
  if (const auto cap = job.batch.micro_batch_tokens) {
    if (*cap < costs.longest) {
      refuse("{} is less than the longest example's {} tokens; raise it, or lower max_length{}",
             job.settings.describe("micro_batch_tokens"), costs.longest,
             job.objective.samples() ? " or max_completion_length" : "");
    }
    return *cap;
  }
  const bool from_accumulation = job.batch.global &&
                                 !job.settings.has("per_device_train_batch_size") &&
                                 job.settings.has("gradient_accumulation_steps");
  const int64_t rows = from_accumulation
                           ? divide_up(global_batch, teams * job.batch.accumulation)
                           : std::min(job.batch.per_device, divide_up(global_batch, teams));
  return costs.of(rows);
}

int64_t updates_left(const JobSpec& job, int64_t rows, int64_t global_batch,
                     DataPosition position) {
  const Pacing pacing(job, global_batch);
  const int64_t per_epoch = updates_in(rows, pacing, job.batch.drop_last);
  if (per_epoch == 0) {
    refuse("{} drops all {} examples, fewer than the {} of {}; turn it off",
           job.settings.describe("dataloader_drop_last"), rows,
           pacing.examples_per_row > 1 ? "generation" : "global batch", pacing.rows);
  }
  const int64_t ahead = updates_in(rows - position.row, pacing, job.batch.drop_last);
  const int64_t at_hand = std::min(pacing.updates_from(pacing.rows), ahead);
  const int64_t done = (position.epoch + 1) * per_epoch - ahead + std::min(position.uses, at_hand);
  const double all = std::ceil(job.batch.epochs * static_cast<double>(per_epoch));
  return std::max<int64_t>(static_cast<int64_t>(all) - done, 0);
}

DataOrder::DataOrder(const JobSpec& job, int64_t rows, int64_t global_batch, DataPosition position)
    : shuffle_(job.batch.shuffle),
      drop_last_(job.batch.drop_last),
      seed_(job.batch.data_seed.value_or(job.seed)),
      pacing_(job, global_batch),
      order_(rows) {
  // After a change of the global batch, what is left of the epoch may make no update.
  const bool epoch_is_over = updates_in(rows - position.row, pacing_, drop_last_) == 0;
  start_epoch(position.epoch + (epoch_is_over ? 1 : 0));
  if (epoch_is_over) return;
  position_ = position;
  leave_spent_rows();
}

int64_t DataOrder::rows_at_hand() const {
  return std::min(pacing_.rows, std::ssize(order_) - position_.row);
}

std::vector<int64_t> DataOrder::peek() const {
  const auto first = order_.begin() + position_.row;
  return {first, first + rows_at_hand()};
}

void DataOrder::advance() {
  ++position_.uses;
  leave_spent_rows();
}

void DataOrder::leave_spent_rows() {
  if (position_.uses < pacing_.updates_from(rows_at_hand())) return;
  position_ = {position_.epoch, position_.row + rows_at_hand()};
  const int64_t rows_left = std::ssize(order_) - position_.row;
  if (updates_in(rows_left, pacing_, drop_last_) == 0) start_epoch(position_.epoch + 1);
}

double DataOrder::epochs_done() const {
  const double begun =
      static_cast<double>(rows_at_hand() * position_.uses) /
      static_cast<double>(std::max<int64_t>(pacing_.updates_from(rows_at_hand()), 1));
  return static_cast<double>(position_.epoch) +
         (static_cast<double>(position_.row) + begun) / static_cast<double>(order_.size());
}

void DataOrder::start_epoch(int64_t epoch) {
  position_ = {epoch, 0};
  std::iota(order_.begin(), order_.end(), 0);
  if (shuffle_) shuffle_rows(order_, seed_, epoch);
}

std::vector<int64_t> order_of_epoch(const JobSpec& job, int64_t rows, int64_t epoch) {
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  if (job.batch.shuffle) shuffle_rows(order, job.batch.data_seed.value_or(job.seed), epoch);
  return order;
}

Deal deal_examples(std::span<const int64_t> lengths, int64_t ranks, int64_t token_cap) {
  std::vector<size_t> longest_first(lengths.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater(), [&](size_t i) { return lengths[i]; });
  if (!lengths.empty()) token_cap = std::max(token_cap, lengths[longest_first.front()]);

  const int64_t tokens = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  int64_t micro_batches = std::max<int64_t>(divide_up(divide_up(tokens, ranks), token_cap), 1);
  std::vector<Bin> bins = fill_bins(lengths, longest_first, micro_batches * ranks);
  while (std::ranges::max_element(bins, {}, &Bin::tokens)->tokens > token_cap) {
    micro_batches += 1 + micro_batches / 16;
    bins = fill_bins(lengths, longest_first, micro_batches * ranks);
  }
  return deal_bins(std::move(bins), ranks);
}

// Neighbouring bins are alike and run at the same time. Turning round in every other micro-batch
// keeps one rank from always getting the fullest.
Deal deal_bins(std::vector<Bin> bins, int64_t ranks) {
  const int64_t micro_batches = divide_up(std::ssize(bins), ranks);
  bins.resize(micro_batches * ranks);
  std::ranges::stable_sort(bins, std::greater(), &Bin::tokens);
  Deal deal(micro_batches);
  for (int64_t i = 0; i < micro_batches; ++i) {
    for (int64_t rank = 0; rank < ranks; ++rank) {
      Bin& bin = bins[i * ranks + (i % 2 == 0 ? rank : ranks - 1 - rank)];
      std::ranges::sort(bin.examples);
      deal[i].push_back(std::move(bin.examples));
    }
  }
  return deal;
}

}  // namespace xlaunch
