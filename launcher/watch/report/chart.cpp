#include "launcher/watch/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

// The lines are an SVG that stretches with the page, and the text is HTML placed over it in
// percentages, so that it keeps its size.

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

using Point = Curve::Point;

constexpr size_t series_colors = 8;
constexpr size_t most_tips = 50;
constexpr size_t most_dots = 40;
constexpr size_t most_restart_marks = 50;
// Of the highest value to the lowest.
constexpr double logarithmic_ratio = 200;

struct Extent {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

class Plot {
 public:
  Plot(const Chart& chart, ChartAxis steps, ChartAxis values)
      : chart_(chart), steps_(std::move(steps)), values_(std::move(values)) {}

  Html draw() const {
    Html lines;
    Html labels;
    for (const double tick : values_.ticks()) {
      const double top = y(tick * chart_.unit);
      lines.add(R"(<path class="grid" d="M0 {:.2f}H100"/>)", top);
      labels.add(R"(<span class="y" style="top:{:.2f}%">{}</span>)", top, ChartAxis::label(tick));
    }
    for (const double tick : steps_.ticks()) {
      labels.add(R"(<span class="x" style="left:{:.2f}%">{}</span>)", x(tick),
                 ChartAxis::label(tick));
    }
    const std::vector<double>& restarts = chart_.restart_steps;
    for (size_t i = 0; i < std::min(restarts.size(), most_restart_marks); ++i) {
      lines.add(R"(<path class="mark bad" d="M{:.2f} 0V100"/>)",
                std::clamp(x(restarts[i]), 0.0, 100.0));
    }
    if (chart_.planned) {
      lines.add(R"(<path class="mark measured" d="M0 {:.2f}H100"/>)", y(*chart_.planned));
    }
    for (size_t i = 0; i < chart_.series.size(); ++i) {
      lines.add(R"(<g class="{}">{}</g>)", series_class(i), draw_series(chart_.series[i]));
    }
    return Html(R"(<div class="plot"><svg viewBox="0 0 100 100" preserveAspectRatio="none" )"
                R"(role="img" aria-label="{} by step">{}</svg>{}{}</div>)",
                chart_.title, lines, labels, draw_tips());
  }

 private:
  double x(double step) const { return 100 * steps_.place(step); }
  double y(double value) const { return 100 - 100 * values_.place(value / chart_.unit); }

  Html draw_series(const Chart::Series& series) const {
    const std::vector<Point>& points = series.curve.points();
    if (points.empty()) return {};
    const auto through = [&](auto first, const auto& last, double Point::* value) {
      Html places;
      for (; first != last; ++first) {
        places.add("{:.2f} {:.2f} ", x(first->step), y((*first).*value));
      }
      return places;
    };
    Html paths;
    if (series.curve.count() > std::ssize(points)) {
      paths.add(R"(<path class="range" d="M{}{}Z"/>)",
                through(points.begin(), points.end(), &Point::high),
                through(points.rbegin(), points.rend(), &Point::low));
    }
    paths.add(R"(<path d="M{}"/>)", through(points.begin(), points.end(), &Point::value));
    if (points.size() == 1 || (series.is_dotted && points.size() <= most_dots)) {
      Html dots;
      for (const Point& point : points) dots.add("M{:.2f} {:.2f}h0", x(point.step), y(point.value));
      paths.add(R"(<path class="dots" d="{}"/>)", dots);
    }
    return paths;
  }

  // Columns that show their values under the pointer, at points of the finest series.
  Html draw_tips() const {
    const auto size = [](const Chart::Series& series) { return series.curve.points().size(); };
    const std::vector<Point>& finest =
        std::ranges::max_element(chart_.series, {}, size)->curve.points();
    const size_t count = std::min(finest.size(), most_tips);
    const auto step_of = [&](size_t tip) {
      return finest[tip * (finest.size() - 1) / std::max<size_t>(count - 1, 1)].step;
    };
    Html tips;
    for (size_t tip = 0; tip < count; ++tip) {
      const double step = step_of(tip);
      const double left = tip == 0 ? 0 : x((step_of(tip - 1) + step) / 2);
      const double right = tip + 1 == count ? 100 : x((step + step_of(tip + 1)) / 2);
      if (right <= left) continue;
      tips.add(
          R"(<div class="tip{}" style="left:{:.2f}%;width:{:.2f}%"><i style="left:{:.0f}%"></i>)"
          "<div>step {}{}</div></div>",
          right > 55 ? " late" : "", left, right - left, 100 * (x(step) - left) / (right - left),
          fmt::to_string(fmt::group_digits(std::llround(step))), values_near(step, left, right));
    }
    return tips;
  }

  Html values_near(double step, double left, double right) const {
    Html values;
    for (size_t i = 0; i < chart_.series.size(); ++i) {
      const Chart::Series& series = chart_.series[i];
      const std::vector<Point>& points = series.curve.points();
      const auto nearest = std::ranges::min_element(
          points, {}, [&](const Point& point) { return std::abs(point.step - step); });
      if (nearest == points.end() || x(nearest->step) < left || x(nearest->step) > right) continue;
      values.add(R"(<span class="dot {}"><b>{}</b> {}</span>)", series_class(i),
                 chart_.value_text(nearest->value), series.name);
    }
    return values;
  }

  const Chart& chart_;
  ChartAxis steps_;
  ChartAxis values_;
};

Html draw_key(const Chart& chart) {
  Html key;
  for (size_t i = 0; i < chart.series.size(); ++i) {
    const Chart::Series& series = chart.series[i];
    if (series.curve.empty() || series.name.empty()) continue;
    key.add(R"(<span class="{}">{}</span>)", series_class(i), series.name);
  }
  if (chart.planned) key.add(R"(<span class="measured">planned</span>)");
  if (!chart.restart_steps.empty()) key.add(R"(<span class="bad">restart</span>)");
  return Html(R"(<div class="key">{}</div>)", key);
}

}  // namespace

ChartAxis ChartAxis::linear(double low, double high) {
  // A flat line gets room around it.
  const double size = std::max(std::abs(low), std::abs(high));
  if (size < 1e-100) return linear(0, 1);
  if (high - low < 1e-3 * size) return linear(low - 0.05 * size, high + 0.05 * size);
  const double distance = round_distance(high - low);
  ChartAxis axis(std::floor(low / distance + slack) * distance,
                 std::ceil(high / distance - slack) * distance, false);
  axis.tick_every(distance);
  return axis;
}

ChartAxis ChartAxis::logarithmic(double low, double high) {
  ChartAxis axis(std::floor(std::log10(low)), std::ceil(std::log10(high)), true);
  axis.tick_every(std::max(round_distance(axis.high_ - axis.low_), 1.0));
  return axis;
}

ChartAxis ChartAxis::of_steps(double first, double last) {
  ChartAxis axis(first, std::max(last, first + 1), false);
  axis.tick_every(std::max(round_distance((axis.high_ - axis.low_) * 0.8), 1.0));
  return axis;
}

void ChartAxis::tick_every(double distance) {
  const int64_t last = std::llround(std::floor(high_ / distance + slack));
  for (int64_t i = std::llround(std::ceil(low_ / distance - slack)); i <= last; ++i) {
    const double tick = static_cast<double>(i) * distance;
    ticks_.push_back(is_logarithmic_ ? std::pow(10, tick) : tick);
  }
}

double ChartAxis::place(double value) const {
  return ((is_logarithmic_ ? std::log10(value) : value) - low_) / (high_ - low_);
}

std::string ChartAxis::label(double tick) {
  const double size = std::abs(tick);
  if (size >= 1e6 && size < 1e9) return fmt::format("{:.6g}M", tick / 1e6);
  if (size >= 1e4 && size < 1e6) return fmt::format("{:.6g}k", tick / 1e3);
  return fmt::format("{:.6g}", tick);
}

std::string series_class(size_t index) {
  return fmt::format("s{}", index % series_colors);
}

Html draw(const Chart& chart) {
  Extent steps;
  Extent values;
  for (const Chart::Series& series : chart.series) {
    for (const Point& point : series.curve.points()) {
      steps.include(point.step);
      values.include(point.low / chart.unit);
      values.include(point.high / chart.unit);
    }
  }
  if (steps.low > steps.high) return {};
  if (chart.planned) values.include(*chart.planned / chart.unit);
  if (chart.scale == Chart::Scale::linear) values.include(0);
  const bool is_logarithmic = values.low > 0 && values.high > logarithmic_ratio * values.low;
  const Plot plot(
      chart,
      ChartAxis::of_steps(steps.low > steps.high / 2 && steps.high > steps.low ? steps.low : 0,
                          steps.high),
      (is_logarithmic ? ChartAxis::logarithmic : ChartAxis::linear)(values.low, values.high));
  return Html(
      "<figure><figcaption><h3>{} <small>by step{}</small></h3>{}</figcaption>{}</figure>\n",
      chart.title, is_logarithmic ? ", on a log scale" : "", draw_key(chart), plot.draw());
}

}  // namespace xlaunch
