#include "runtime/telemetry/slow_ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace xlaunch {

namespace {

constexpr double seconds_per_round = 0.8;
constexpr int recent_rounds = 10;
constexpr int rounds_to_be_slow = 9;
constexpr int rounds_to_recover = 2;
constexpr double clearly_longer = 1.15;
// Below this share of a round, a rank's extra work is not what holds the job up.
constexpr double least_delay = 0.05;

double working_seconds(const RankSample& rank) {
  return rank.seconds.computing() + rank.seconds[Activity::data] + rank.seconds[Activity::offload];
}

// Of `sorted` without one element that equals `own`.
double median_of_others(const std::vector<double>& sorted, double own) {
  const auto gap = static_cast<size_t>(std::ranges::lower_bound(sorted, own) - sorted.begin());
  const auto at = [&](size_t index) { return sorted[index < gap ? index : index + 1]; };
  const size_t others = sorted.size() - 1;
  return (at((others - 1) / 2) + at(others / 2)) / 2;
}

// For each rank that is behind, its time for a token over the others'; else 0.
std::vector<double> ratios_behind(const Sample& round) {
  std::vector<double> in_all;
  std::vector<double> per_token;
  for (const RankSample& rank : round.ranks) {
    if (rank.tokens <= 0) continue;
    in_all.push_back(working_seconds(rank));
    per_token.push_back(working_seconds(rank) / rank.tokens);
  }
  std::ranges::sort(in_all);
  std::ranges::sort(per_token);
  std::vector<double> ratios(round.ranks.size());
  for (size_t i = 0; i < ratios.size() && in_all.size() > 1; ++i) {
    const RankSample& rank = round.ranks[i];
    if (rank.tokens <= 0) continue;
    const double own = working_seconds(rank);
    const double usual = median_of_others(in_all, own);
    const double ratio = own / rank.tokens / median_of_others(per_token, own / rank.tokens);
    if (usual > 0 && ratio > clearly_longer && own > clearly_longer * usual &&
        own - usual > least_delay * round.seconds) {
      ratios[i] = ratio;
    }
  }
  return ratios;
}

}  // namespace

std::vector<SlowRank> SlowRankFinder::add(const Sample& sample) {
  round_.extend(sample);
  if (round_.seconds < seconds_per_round) return {};
  const std::vector<double> ratios = ratios_behind(std::exchange(round_, {}));
  standings_.resize(ratios.size());
  std::vector<SlowRank> found;
  for (size_t rank = 0; rank < ratios.size(); ++rank) {
    Standing& standing = standings_[rank];
    const uint32_t is_behind = ratios[rank] > 0 ? 1 : 0;
    standing.behind = (standing.behind << 1 | is_behind) & ((1U << recent_rounds) - 1);
    standing.ratio_sum += ratios[rank];
    standing.ratios += is_behind;
    const int rounds = std::popcount(standing.behind);
    if (rounds == 0 || (standing.named_at && rounds <= rounds_to_recover)) {
      standing = {};
    } else if (!standing.named_at && rounds >= rounds_to_be_slow) {
      standing.named_at = sample.step;
      found.push_back(describe(rank));
    }
  }
  return found;
}

std::vector<SlowRank> SlowRankFinder::current() const {
  std::vector<SlowRank> slow;
  for (size_t rank = 0; rank < standings_.size(); ++rank) {
    if (standings_[rank].named_at) slow.push_back(describe(rank));
  }
  return slow;
}

SlowRank SlowRankFinder::describe(size_t rank) const {
  const Standing& standing = standings_[rank];
  return {static_cast<int64_t>(rank), standing.ratio_sum / static_cast<double>(standing.ratios),
          *standing.named_at};
}

std::string describe(const SlowRank& slow, const std::vector<std::string>& hosts) {
  return fmt::format(
      "rank {}{} is steadily slower: it needs {:.1f} times as long for a token as the others",
      slow.rank, slow.rank < std::ssize(hosts) ? " on " + hosts[slow.rank] : "", slow.ratio);
}

const char* likely_cause_of_slowness(const Start& job) {
  return job.device == "cpu" ? "other work on its cores" : "a hot, throttled or shared GPU";
}

}  // namespace xlaunch
