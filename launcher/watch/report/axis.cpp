#include "launcher/watch/report/axis.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace xlaunch {

namespace {

constexpr double most_intervals = 5;
// Keeps rounding from adding or losing a tick.
constexpr double slack = 1e-6;

// 1, 2 or 5 times a power of ten.
double round_distance(double span) {
  const double least = span / most_intervals;
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least * (1 - slack)) return factor * power;
  }
  return 10 * power;
}

}  // namespace

Axis Axis::linear(double low, double high) {
  // A flat line gets room around it.
  const double size = std::max(std::abs(low), std::abs(high));
  if (size < 1e-100) return linear(0, 1);
  if (high - low < 1e-3 * size) return linear(low - 0.05 * size, high + 0.05 * size);
  const double distance = round_distance(high - low);
  Axis axis(std::floor(low / distance + slack) * distance,
            std::ceil(high / distance - slack) * distance, false);
  axis.tick_every(distance);
  return axis;
}

Axis Axis::logarithmic(double low, double high) {
  Axis axis(std::floor(std::log10(low)), std::ceil(std::log10(high)), true);
  axis.tick_every(std::max(round_distance(axis.high_ - axis.low_), 1.0));
  return axis;
}

Axis Axis::of_steps(double first, double last) {
  Axis axis(first, std::max(last, first + 1), false);
  axis.tick_every(std::max(round_distance((axis.high_ - axis.low_) * 0.8), 1.0));
  return axis;
}

void Axis::tick_every(double distance) {
  const int64_t last = std::llround(std::floor(high_ / distance + slack));
  for (int64_t i = std::llround(std::ceil(low_ / distance - slack)); i <= last; ++i) {
    const double tick = static_cast<double>(i) * distance;
    ticks_.push_back(is_logarithmic_ ? std::pow(10, tick) : tick);
  }
}

double Axis::place(double value) const {
  return ((is_logarithmic_ ? std::log10(value) : value) - low_) / (high_ - low_);
}

std::string Axis::label(double tick) {
  const double size = std::abs(tick);
  if (size >= 1e6 && size < 1e9) return fmt::format("{:.6g}M", tick / 1e6);
  if (size >= 1e4 && size < 1e6) return fmt::format("{:.6g}k", tick / 1e3);
  return fmt::format("{:.6g}", tick);
}

}  // namespace xlaunch
