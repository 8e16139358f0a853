#include "launcher/watch/run.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace xlaunch {
namespace {

// Beyond a float's range, and yet safe to add up.
constexpr double largest_value = 1e100;

Curve::Point joined(const Curve::Point& first, const Curve::Point& second) {
  const int64_t count = first.count + second.count;
  const double weight = static_cast<double>(second.count) / static_cast<double>(count);
  return {std::lerp(first.step, second.step, weight), std::lerp(first.value, second.value, weight),
          std::min(first.low, second.low), std::max(first.high, second.high), count};
}

}  // namespace

void Curve::add(double step, double value) {
  if (!(std::abs(value) < largest_value)) return;
  if (count_++ == 0) first_ = value;
  last_ = value;
  if (points_.size() == most_points && points_.back().count == count_per_point_) {
    for (size_t i = 0; i < most_points / 2; ++i) {
      points_[i] = joined(points_[2 * i], points_[2 * i + 1]);
    }
    points_.resize(most_points / 2);
    count_per_point_ *= 2;
  }
  const Point point{step, value, value, value};
  if (points_.empty() || points_.back().count == count_per_point_) {
    points_.push_back(point);
  } else {
    points_.back() = joined(points_.back(), point);
  }
}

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

FaultAccount Run::faults() const {
  std::vector<Stint> stints;
  stints.reserve(attempts.size());
  for (const Attempt& attempt : attempts) {
    stints.push_back({attempt.start, attempt.end_time.value_or(attempt.last_time()),
                      attempt.last_step(), !attempt.ending.empty()});
  }
  return account_for_faults(stints, notes);
}

double Run::tokens_per_second() const {
  if (summary && summary->tokens_per_second > 0) return summary->tokens_per_second;
  if (const Attempt* attempt = measured()) return attempt->whole.tokens_per_second();
  std::vector<Curve::Point> points = logged.tokens_per_second.points();
  std::ranges::sort(points, {}, &Curve::Point::value);
  return points.empty() ? Sample::unknown : points[points.size() / 2].value;
}

double Run::steps_per_second() const {
  const Attempt* attempt = measured();
  if (attempt == nullptr) return Sample::unknown;
  return attempt->whole.per_second(attempt->whole.work(WorkUnit::steps));
}

WorkUnit Run::unit() const {
  if (const Attempt* attempt = measured()) return attempt->unit();
  return job.is_script() ? WorkUnit::steps : WorkUnit::tokens;
}

double Run::work_per_second() const {
  if (unit() == WorkUnit::tokens) return tokens_per_second();
  if (unit() == WorkUnit::steps) return steps_per_second();
  return measured()->whole.per_second(measured()->whole.samples);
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

std::optional<size_t> Run::Logged::headline() const {
  for (size_t i = 0; i < measures.size(); ++i) {
    if (!measures.at(i).label.empty() && !measured.at(i).empty()) return i;
  }
  return std::nullopt;
}

}  // namespace xlaunch
