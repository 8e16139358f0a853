#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace xlaunch {

// A quantity over the steps of a run, in bounded memory: once there are many values, neighbours are
// joined into points that keep their mean and their extremes.
class Curve {
 public:
  struct Point {
    double step = 0;
    double value = 0;
    double low = 0;
    double high = 0;
    int64_t count = 1;
  };

  static constexpr size_t most_points = 600;

  // Steps rise. A value that is not finite is left out.
  void add(double step, double value);

  const std::vector<Point>& points() const { return points_; }
  bool empty() const { return points_.empty(); }
  int64_t count() const { return count_; }
  // As they were added.
  double first() const { return first_; }
  double last() const { return last_; }

 private:
  std::vector<Point> points_;
  int64_t count_ = 0;
  int64_t count_per_point_ = 1;
  double first_ = 0;
  double last_ = 0;
};

}  // namespace xlaunch
