// Several runs side by side.

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "env/base/file.h"
#include "launcher/watch/findings.h"
#include "launcher/watch/report/chart.h"
#include "launcher/watch/report/report.h"
#include "launcher/watch/report/sweep.h"
#include "launcher/watch/wording.h"

namespace xlaunch {

namespace {

constexpr double poor_efficiency = 0.8;

double ranks_of(const Run& run) {
  return static_cast<double>(run.job.hosts.size());
}

bool has_speed(const Run& run) {
  return run.work_per_second() > 0 && !run.job.hosts.empty();
}

// Without a data loader to count from, each rank is taken to do the same in a step of any run.
double throughput_of(const Run& run) {
  return run.work_per_second() * (run.unit() == WorkUnit::steps ? ranks_of(run) : 1);
}

// Speeds say something of scaling only between runs that do the same for each unit of their work.
bool do_alike(const Run& first, const Run& second) {
  const auto work = [](const Run& run) {
    const Start& job = run.job;
    // An attempt that has made no step does not know its device.
    const std::string& device =
        job.is_script() && run.measured() != nullptr ? run.measured()->start.device : job.device;
    return std::tuple(fs::path(job.script).filename(), job.model, job.trained_parameters, device,
                      job.precision, run.unit());
  };
  return work(first) == work(second);
}

const char* why_alone(const Run& run) {
  if (!has_speed(run)) return "It has not recorded a speed.";
  return run.job.is_script()
             ? "No other run here is of the same script, with the same kind of batch and of device."
             : "No other run here trains the same model in the same precision on "
               "the same kind of device.";
}

const char* assumption_about(const Run& run) {
  if (!run.job.is_script()) return "";
  return run.unit() == WorkUnit::steps
             ? " The script has no DataLoader to count from, so this assumes that a rank does as "
               "much in each step of both runs."
             : " This assumes that both runs train the same model.";
}

bool layouts_differ(const std::vector<Subject>& subjects) {
  return std::ranges::any_of(subjects, [&](const Subject& subject) {
    return layout_text(subject.run.job) != layout_text(subjects.front().run.job);
  });
}

// A run beside the first of those like it that have the fewest ranks.
struct Scaling {
  const Run* base = nullptr;
  double speed_up = Sample::unknown;
  double efficiency = Sample::unknown;
};

Scaling scaling_of(const Run& run, const std::vector<Subject>& subjects) {
  const Run* base = nullptr;
  int alike = 0;
  for (const Subject& subject : subjects) {
    const Run& other = subject.run;
    if (!has_speed(other) || !do_alike(run, other)) continue;
    ++alike;
    if (base == nullptr || ranks_of(other) < ranks_of(*base)) base = &other;
  }
  if (!has_speed(run) || alike < 2 || !layouts_differ(subjects)) return {};
  const double speed_up = throughput_of(run) / throughput_of(*base);
  return {base, speed_up, speed_up * ranks_of(*base) / ranks_of(run)};
}

Html verdicts(const std::vector<Subject>& subjects) {
  Html cards;
  if (!layouts_differ(subjects)) return cards;
  for (const Subject& subject : subjects) {
    const Run& run = subject.run;
    const auto [base, speed_up, efficiency] = scaling_of(run, subjects);
    if (base == &run) continue;
    if (base == nullptr) {
      cards.add(R"(<div class="card finding other"><h3>{} has no efficiency</h3><p>{}</div>)",
                run.folder.string(), why_alone(run));
      continue;
    }
    if (layout_text(run.job) == layout_text(base->job)) continue;
    const double growth = ranks_of(run) / ranks_of(*base);
    const std::string reach =
        growth == 1 ? "On as many ranks."
                    : fmt::format("On {:.3g} times the ranks, that is a scaling efficiency of {}.",
                                  growth, percent_text(efficiency));
    cards.add(
        R"(<div class="card finding {}"><h3>{} is {:.2f} times as fast as {}</h3><p>{} {}.{}</div>)",
        efficiency < poor_efficiency ? "warning" : "s0", run.folder.string(), speed_up,
        base->folder.string(), reach, findings_of(run).front().headline, assumption_about(run));
  }
  return cards;
}

Html name_cell(const std::vector<Subject>& subjects, size_t index) {
  return Html(R"(<tr><td class="text dot {0}" title="{1}">{1})", series_class(index),
              subjects[index].run.folder.string());
}

Html speed_table(const std::vector<Subject>& subjects) {
  // Where the runs count different things, each figure says which, and each unit has its own scale.
  std::map<WorkUnit, double> fastest;
  for (const Subject& subject : subjects) {
    double& speed = fastest[subject.run.unit()];
    speed = std::fmax(speed, throughput_of(subject.run));
  }
  const bool is_mixed = fastest.size() > 1;
  Html rows(R"(<tr><th class="text">Run<th class="text">Layout<th>Batch<th><th>{}<th>A rank)"
            "<th>Speed-up<th>Efficiency\n",
            is_mixed ? "Speed" : unit_title(fastest.begin()->first) + "/s");
  for (size_t i = 0; i < subjects.size(); ++i) {
    const Run& run = subjects[i].run;
    const double throughput = throughput_of(run);
    const Scaling scaling = scaling_of(run, subjects);
    rows.add(R"({}<td class="text">{}<td>{}<td class="wide"><div class="bar"><i class="{}" )"
             R"(style="width:{:.1f}%"></i></div><td>{}{}<td>{}<td>{}<td>{})"
             "\n",
             name_cell(subjects, i), layout_text(run.job), batch_text(run), series_class(i),
             has_speed(run) ? 100 * throughput / fastest.at(run.unit()) : 0.0,
             rate_text(run.work_per_second()),
             is_mixed ? fmt::format(" {}/s", unit_text(run.unit())) : "",
             rate_text(throughput / ranks_of(run)),
             scaling.base != nullptr ? fmt::format("{:.2f}×", scaling.speed_up) : "-",
             percent_text(scaling.efficiency));
  }
  return Html(R"(<div class="card" id="speed"><div class="scroll"><table>{}</table></div></div>)",
              rows);
}

Html time_table(const std::vector<Subject>& subjects) {
  Html rows;
  Times all;
  for (size_t i = 0; i < subjects.size(); ++i) {
    const Attempt* attempt = subjects[i].run.measured();
    if (attempt == nullptr) continue;
    const Times times = attempt->whole.times();
    for (const Activity activity : all_activities) all[activity] += times.share(times[activity]);
    rows.add(R"({}<td class="wide">{}<td>{} computing)", name_cell(subjects, i), time_bar(times),
             percent_text(times.share(times.computing())));
  }
  if (rows.empty()) return {};
  return Html(
      R"(<h2>Time by phase</h2><div class="card"><div class="scroll"><table class="memory">{})"
      "</table></div>{}</div>",
      rows, time_key(all, /*with_shares=*/false));
}

// A chart for each measure that is the headline of some run.
Html headline_charts(const std::vector<Subject>& subjects) {
  Html charts;
  for (size_t i = 0; i < measures.size(); ++i) {
    Chart chart{.title = std::string(measures.at(i).title), .value_text = loss_text};
    for (const Subject& subject : subjects) {
      const Run::Logged& logged = subject.run.logged;
      chart.series.push_back(
          {subject.run.folder.string(), logged.headline() == i ? logged.measured.at(i) : Curve()});
    }
    charts.add("{}", draw(chart));
  }
  return charts;
}

}  // namespace

Html compare_runs(const std::vector<Subject>& subjects) {
  Chart loss{.title = "Loss", .value_text = loss_text};
  Chart speed{.title = "Tokens per second", .scale = Chart::Scale::linear, .value_text = rate_text};
  Chart pace{.title = "Steps per second", .scale = Chart::Scale::linear, .value_text = rate_text};
  Html each;
  for (const Subject& subject : subjects) {
    const std::string name = subject.run.folder.string();
    loss.series.push_back({name, subject.run.loss()});
    speed.series.push_back(
        {name, subject.run.unit() == WorkUnit::tokens ? subject.run.speed() : Curve()});
    pace.series.push_back({name, subject.run.job.is_script() ? subject.run.pace() : Curve()});
    each.add(R"(<details class="run"><summary>{} {}</summary>{}</details>)", name,
             state_badge(subject.condition), describe_run(subject));
  }
  return Html(R"({}<h2>{}</h2>{}{}{}<h2>Curves</h2><div class="charts">{}{}{}{}</div>)"
              "<h2>Each run</h2>{}",
              sweep_section(subjects), layouts_differ(subjects) ? "Speed and scaling" : "Speed",
              speed_table(subjects), verdicts(subjects), time_table(subjects), draw(loss),
              headline_charts(subjects), draw(speed), draw(pace), each);
}

}  // namespace xlaunch
