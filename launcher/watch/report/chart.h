#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/watch/report/html.h"
#include "launcher/watch/run.h"

namespace xlaunch {

// A chart's axis, with ticks at round numbers.
class ChartAxis {
 public:
  // Widened to the ticks beyond its ends.
  static ChartAxis linear(double low, double high);
  // `low` is positive.
  static ChartAxis logarithmic(double low, double high);
  // From exactly `first` to `last`, with ticks at whole numbers.
  static ChartAxis of_steps(double first, double last);

  // From 0 at the low end to 1 at the high one.
  double place(double value) const;
  const std::vector<double>& ticks() const { return ticks_; }
  // "1.5", "20k", "5e-05"
  static std::string label(double tick);

 private:
  ChartAxis(double low, double high, bool is_logarithmic)
      : low_(low), high_(high), is_logarithmic_(is_logarithmic) {}

  void tick_every(double distance);

  // As exponents of ten, if it is logarithmic.
  double low_;
  double high_;
  bool is_logarithmic_;
  std::vector<double> ticks_;
};

// Quantities over the steps of a run, with their values under the pointer.
struct Chart {
  struct Series {
    std::string name;
    Curve curve;
    // Measured now and then, rather than all along.
    bool is_dotted = false;
  };

  // `fitted` is logarithmic if the values span orders of magnitude. `linear` begins at zero.
  enum class Scale { fitted, linear };

  std::string title;
  // A series keeps its colour by its place, even if an earlier one is empty.
  std::vector<Series> series;
  Scale scale = Scale::fitted;
  std::function<std::string(double)> value_text;
  // The axis counts in this unit, which the title names.
  double unit = 1;
  std::optional<double> planned;
  std::vector<double> restart_steps;
};

// Nothing if no series has a point.
Html draw(const Chart& chart);

// The class that gives series `index` its colour.
std::string series_class(size_t index);

}  // namespace xlaunch
