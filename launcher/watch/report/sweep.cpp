#include "launcher/watch/report/sweep.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "launcher/watch/report/chart.h"
#include "launcher/watch/wording.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {
namespace {

// The names of the rows, then a column of texts for each run.
struct SweepRow {
  std::string name;
  std::vector<std::string> cells;
};

// From before the first update, which only the summary holds.
Curve held_out_curve(const Run& run) {
  Curve curve;
  if (run.summary) curve.add(0, run.summary->held_out_before);
  for (const Curve::Point& point : run.logged.held_out_loss.points()) {
    curve.add(point.step, point.value);
  }
  if (run.summary && run.logged.held_out_loss.empty()) {
    curve.add(static_cast<double>(run.summary->step), run.summary->held_out_loss);
  }
  return curve;
}

// Of a trained model. Its value is not a number if there is none.
Curve::Point lowest_held_out(const Run& run) {
  Curve::Point lowest{.value = Sample::unknown};
  const Curve curve = held_out_curve(run);
  for (const Curve::Point& point : curve.points()) {
    if (point.step > 0 && !(point.value >= lowest.value)) lowest = point;
  }
  return lowest;
}

std::vector<SweepRow> differing_settings(const std::vector<Subject>& subjects) {
  std::set<std::string> names;
  for (const Subject& subject : subjects) {
    for (const auto& entry : subject.run.settings) names.insert(entry.first);
  }
  std::vector<SweepRow> rows;
  for (const std::string& name : names) {
    SweepRow row{name};
    for (const Subject& subject : subjects) {
      const auto found = subject.run.settings.find(name);
      row.cells.push_back(found == subject.run.settings.end() ? "default" : found->second);
    }
    const auto is_as_first = [&](const std::string& cell) {
      return mean_the_same(cell, row.cells[0]);
    };
    if (!std::ranges::all_of(row.cells, is_as_first)) rows.push_back(std::move(row));
  }
  return rows;
}

std::vector<SweepRow> sweep_rows(const std::vector<Subject>& subjects) {
  std::vector<SweepRow> rows = differing_settings(subjects);
  const auto add = [&](const char* name, const auto& cell_of) {
    SweepRow row{name};
    for (const Subject& subject : subjects) row.cells.push_back(cell_of(subject.run));
    if (std::ranges::count(row.cells, "-") < std::ssize(subjects)) rows.push_back(std::move(row));
  };
  const auto last_of = [](const Curve& curve) {
    return curve.empty() ? "-" : loss_text(curve.last());
  };
  add("best held-out loss", [](const Run& run) {
    const Curve::Point lowest = lowest_held_out(run);
    return std::isnan(lowest.value)
               ? "-"
               : fmt::format("{} at {:.0f}", loss_text(lowest.value), lowest.step);
  });
  add("last held-out loss", [&](const Run& run) { return last_of(held_out_curve(run)); });
  add("last training loss", [&](const Run& run) { return last_of(run.loss()); });
  add("updates",
      [](const Run& run) { return run.job.is_script() ? "-" : std::to_string(run.step()); });
  return rows;
}

// Empty unless at least two runs have a held-out loss.
std::string sweep_verdict(const std::vector<Subject>& subjects) {
  std::vector<std::pair<double, std::string>> losses;
  for (const Subject& subject : subjects) {
    const double loss = lowest_held_out(subject.run).value;
    if (!std::isnan(loss)) losses.emplace_back(loss, subject.run.folder.string());
  }
  if (losses.size() < 2) return "";
  const auto& first = subjects.front().run.settings;
  const bool has_own_exam = first.contains("eval_data_path") || first.contains("eval_datasets");
  const auto changes_exam = [&](const SweepRow& row) {
    if (is_listed(row.name, "data_path datasets dataset_name dataset_config max_train_samples")) {
      return !has_own_exam;
    }
    return is_listed(
        row.name,
        "eval_data_path eval_datasets eval_fraction test_split_size dataset_test_split "
        "max_eval_samples objective model_name_or_path max_length chat_template "
        "assistant_only_loss completion_only_loss beta loss_type");
  };
  const std::vector<SweepRow> settings = differing_settings(subjects);
  const auto other = std::ranges::find_if(settings, changes_exam);
  const auto [loss, name] = std::ranges::min(losses);
  return fmt::format(
      "{} has the lowest held-out loss, {}{}", name, loss_text(loss),
      other == settings.end()
          ? ""
          : fmt::format("; but {} differs, so the losses may not be comparable", other->name));
}

char letter_of(size_t index) {
  constexpr std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdef";
  static_assert(letters.size() >= most_compared_runs);
  return letters.at(index);
}

// Each run's points as its letter, joined by dots. A * stands where runs meet.
std::string plot_in_text(const std::vector<Curve>& curves) {
  constexpr int width = 64;
  constexpr int height = 12;
  double last_step = 1;
  double low = INFINITY;
  double high = -INFINITY;
  for (const Curve& curve : curves) {
    for (const Curve::Point& point : curve.points()) {
      last_step = std::max(last_step, point.step);
      low = std::min(low, point.value);
      high = std::max(high, point.value);
    }
  }
  if (!(high > low)) return "";
  std::vector<std::string> lines(height, std::string(width, ' '));
  const auto cell = [&](double step, double value) -> char& {
    return lines.at(std::lround((high - value) / (high - low) * (height - 1)))
        .at(std::lround(step / last_step * (width - 1)));
  };
  for (size_t run = 0; run < curves.size(); ++run) {
    const auto& points = curves[run].points();
    for (size_t i = 0; i < points.size(); ++i) {
      for (int part = 1; i > 0 && part < width; ++part) {
        const double share = static_cast<double>(part) / width;
        char& between = cell(std::lerp(points[i - 1].step, points[i].step, share),
                             std::lerp(points[i - 1].value, points[i].value, share));
        if (between == ' ') between = '.';
      }
      char& mark = cell(points[i].step, points[i].value);
      mark = mark == ' ' || mark == '.' || mark == letter_of(run) ? letter_of(run) : '*';
    }
  }
  std::string text = "\nHeld-out loss\n";
  for (int line = 0; line < height; ++line) {
    const std::string label = line == 0            ? loss_text(high)
                              : line == height - 1 ? loss_text(low)
                                                   : "";
    lines[line].erase(lines[line].find_last_not_of(' ') + 1);
    text += fmt::format("{:>9} |{}\n", label, lines[line]);
  }
  return text + fmt::format("{:>11}{:-<{}}\n{:>12}{:>{}}\n", "+", "", width, 0,
                            fmt::format("step {:.0f}", last_step), width - 1);
}

}  // namespace

Html sweep_section(const std::vector<Subject>& subjects) {
  const std::vector<SweepRow> rows = sweep_rows(subjects);
  if (rows.empty()) return {};
  Html table(R"(<tr><th class="text">)");
  Chart chart{.title = "Held-out loss", .value_text = loss_text};
  for (size_t i = 0; i < subjects.size(); ++i) {
    const std::string name = subjects[i].run.folder.string();
    table.add(R"(<th class="text dot {}">{})", series_class(i), name);
    chart.series.push_back({name, held_out_curve(subjects[i].run)});
  }
  for (const auto& [name, cells] : rows) {
    table.add("\n<tr><td class=\"text\">{}", name);
    for (const std::string& cell : cells) table.add(R"(<td class="text" title="{0}">{0})", cell);
  }
  Html section("<h2>What differs</h2>");
  if (const std::string verdict = sweep_verdict(subjects); !verdict.empty()) {
    section.add(R"(<div class="card s0" id="verdict"><h3>{}</h3></div>)", verdict);
  }
  return section.add(
      R"(<div class="card" id="sweep"><div class="scroll"><table>{}</table></div></div><div class="charts">{}</div>)",
      table, draw(chart));
}

std::string sweep_text(const std::vector<Subject>& subjects) {
  constexpr size_t widest_cell = 28;
  std::vector<SweepRow> rows = sweep_rows(subjects);
  if (rows.empty()) return "";
  rows.insert(rows.begin(), SweepRow());
  std::vector<Curve> curves;
  std::string text;
  for (size_t i = 0; i < subjects.size(); ++i) {
    text += fmt::format("{}  {}\n", letter_of(i), printable(subjects[i].run.folder.string()));
    rows.front().cells.emplace_back(1, letter_of(i));
    curves.push_back(held_out_curve(subjects[i].run));
  }
  size_t name_width = 0;
  std::vector<size_t> widths(subjects.size());
  for (SweepRow& row : rows) {
    name_width = std::max(name_width, row.name.size());
    for (size_t i = 0; i < widths.size(); ++i) {
      std::string& cell = row.cells[i];
      // Paths differ at their ends.
      if (cell.size() > widest_cell) cell = "..." + cell.substr(cell.size() - widest_cell + 3);
      widths[i] = std::max(widths[i], (cell = printable(cell)).size());
    }
  }
  for (const auto& [name, cells] : rows) {
    text += fmt::format("\n{:<{}}", printable(name), name_width);
    for (size_t i = 0; i < widths.size(); ++i) text += fmt::format("  {:>{}}", cells[i], widths[i]);
  }
  const std::string verdict = sweep_verdict(subjects);
  return fmt::format("{}\n{}{}", text, plot_in_text(curves),
                     verdict.empty() ? "" : "\n" + printable(verdict) + "\n");
}

}  // namespace xlaunch
