#include "launcher/watch/curve.h"

#include <algorithm>
#include <cmath>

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

}  // namespace xlaunch
