#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/watch/curve.h"
#include "launcher/watch/report/html.h"

namespace xlaunch {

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
