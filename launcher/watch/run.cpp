#include "launcher/watch/run.h"

#include <algorithm>
#include <limits>

namespace xlaunch {

const Attempt* Run::measured() const {
  const auto found = std::find_if(attempts.rbegin(), attempts.rend(),
                                  [](const Attempt& attempt) { return attempt.whole.updates > 0; });
  return found == attempts.rend() ? nullptr : &*found;
}

int64_t Run::step() const {
  if (summary) return summary->step;
  return std::max(
      {logged.step, latest ? latest->step : 0, attempts.empty() ? 0 : attempts.back().last_step()});
}

double Run::tokens_per_second() const {
  if (summary && summary->tokens_per_second > 0) return summary->tokens_per_second;
  if (const Attempt* attempt = measured()) return attempt->whole.tokens_per_second();
  std::vector<Curve::Point> points = logged.tokens_per_second.points();
  std::ranges::sort(points, {}, &Curve::Point::value);
  return points.empty() ? Sample::unknown : points[points.size() / 2].value;
}

std::vector<int64_t> Run::peak_bytes_by_rank() const {
  if (summary) return summary->peak_bytes_by_rank;
  std::vector<int64_t> peaks;
  if (const Attempt* attempt = measured()) {
    for (const RankSample& rank : attempt->whole.ranks) peaks.push_back(rank.peak_bytes());
  }
  return peaks;
}

Curve Run::finest(double Attempt::Stretch::* quantity, const Curve& from_metrics) const {
  // For each attempt, the last of its steps that no later one went back before.
  std::vector<int64_t> kept(attempts.size(), std::numeric_limits<int64_t>::max());
  for (size_t i = attempts.size(); i > 1; --i) {
    kept[i - 2] = std::min(kept[i - 1], attempts[i - 1].start.step);
  }
  Curve curve;
  for (size_t i = 0; i < attempts.size(); ++i) {
    for (const Attempt::Stretch& stretch : attempts[i].stretches) {
      if (stretch.step <= kept[i]) curve.add(static_cast<double>(stretch.step), stretch.*quantity);
    }
  }
  // A run that was resumed from a folder without a history has its beginning in the metrics only.
  const bool lacks_beginning =
      !attempts.empty() && !from_metrics.empty() &&
      from_metrics.points().front().step <= static_cast<double>(attempts.front().start.step);
  return curve.count() > from_metrics.count() && !lacks_beginning ? curve : from_metrics;
}

}  // namespace xlaunch
