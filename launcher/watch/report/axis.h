#pragma once

#include <string>
#include <vector>

namespace xlaunch {

// A chart's axis, with ticks at round numbers.
class Axis {
 public:
  // Widened to the ticks beyond its ends.
  static Axis linear(double low, double high);
  // `low` is positive.
  static Axis logarithmic(double low, double high);
  // From exactly `first` to `last`, with ticks at whole numbers.
  static Axis of_steps(double first, double last);

  // From 0 at the low end to 1 at the high one.
  double place(double value) const;
  const std::vector<double>& ticks() const { return ticks_; }
  // "1.5", "20k", "5e-05"
  static std::string label(double tick);

 private:
  Axis(double low, double high, bool is_logarithmic)
      : low_(low), high_(high), is_logarithmic_(is_logarithmic) {}

  void tick_every(double distance);

  // As exponents of ten, if it is logarithmic.
  double low_;
  double high_;
  bool is_logarithmic_;
  std::vector<double> ticks_;
};

}  // namespace xlaunch
