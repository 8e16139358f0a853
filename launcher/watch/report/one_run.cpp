// A run's sections in their order, and those of them that are short.

#include <algorithm>
#include <cmath>

#include "launcher/watch/findings.h"
#include "launcher/watch/report/chart.h"
#include "launcher/watch/report/report.h"
#include "launcher/watch/wording.h"

namespace xlaunch {

namespace {

constexpr double gibibyte = 1 << 30;

Html tile(std::string_view name, const std::string& value, const std::string& note) {
  if (value == "-") return {};
  return Html("<div><small>{}</small><b>{}</b><small>{}</small></div>", name, value, note);
}

std::string from_text(double first) {
  return std::isfinite(first) ? "from " + loss_text(first) : "";
}

std::string overlap_text(const Run::Summary& summary) {
  if (summary.held_out_overlap == 0) return "";
  return fmt::format("{}trained on too: {} of its examples",
                     std::isfinite(summary.held_out_before) ? "; " : "",
                     fmt::group_digits(summary.held_out_overlap));
}

Html loss_tiles(const Run& run) {
  if (run.summary) {
    const Run::Summary& summary = *run.summary;
    return Html("{}{}", tile("Loss", loss_text(summary.last_loss), from_text(summary.first_loss)),
                tile("Held-out loss", loss_text(summary.held_out_loss),
                     from_text(summary.held_out_before) + overlap_text(summary)));
  }
  const auto of = [](const char* name, const Curve& curve) {
    return curve.empty() ? Html() : tile(name, loss_text(curve.last()), from_text(curve.first()));
  };
  return Html("{}{}", of("Loss", run.loss()), of("Held-out loss", run.logged.held_out_loss));
}

Html headline_tile(const Run& run) {
  const auto index = run.logged.headline();
  if (!index) return {};
  const Curve& curve = run.logged.measured.at(*index);
  const Curve& held_out = run.logged.held_out_measured.at(*index);
  return tile(measures.at(*index).title, loss_text(curve.last()),
              from_text(curve.first()) +
                  (held_out.empty() ? "" : "; held out " + loss_text(held_out.last())));
}

Html speed_tiles(const Run& run) {
  Html tiles;
  if (run.job.is_script()) {
    const double pace = run.steps_per_second();
    tiles = tile("Steps per second", rate_text(pace), duration_text(1 / pace) + " each");
  }
  if (run.unit() == WorkUnit::steps) return tiles;
  const auto ranks = static_cast<double>(run.job.hosts.size());
  const double speed = run.work_per_second();
  return tiles.add("{}", tile(unit_title(run.unit()) + " per second", rate_text(speed),
                              ranks > 1 ? rate_text(speed / ranks) + " a rank" : ""));
}

Html tiles(const Run& run) {
  const Start& job = run.job;
  const std::vector<int64_t> peaks = run.peak_bytes_by_rank();
  double seconds = run.attempts.empty() && run.summary ? run.summary->train_seconds : 0;
  for (const Attempt& attempt : run.attempts) seconds += attempt.whole.seconds;
  std::string of_total =
      job.total_steps > 0 ? fmt::format("of {}", fmt::group_digits(job.total_steps)) : "";
  if (run.summary && run.summary->skipped_updates > 0) {
    of_total += fmt::format(", {} skipped", fmt::group_digits(run.summary->skipped_updates));
  }
  return Html(
      R"(<div class="tiles">{}{}{}{}{}{}</div>)", headline_tile(run), loss_tiles(run),
      speed_tiles(run),
      tile(job.is_script() ? "Steps" : "Updates", fmt::to_string(fmt::group_digits(run.step())),
           of_total),
      tile("Training time", seconds > 0 ? duration_text(seconds) : "-",
           run.attempts.size() > 1 ? "in " + count_text(std::ssize(run.attempts), "start") : ""),
      tile("Peak memory",
           bytes_text(peaks.empty() ? 0 : static_cast<double>(std::ranges::max(peaks))),
           job.is_script() ? "of the fullest rank"
                           : bytes_text(static_cast<double>(job.planned_bytes)) + " planned"));
}

Html findings_section(const Run& run) {
  Html cards;
  const auto add = [&](const char* tone, const std::string& headline, const std::string& text) {
    cards.add(R"(<div class="card finding {}"><h3>{}</h3><p>{}</div>)", tone, headline, text);
  };
  for (const Finding& finding : findings_of(run)) {
    add(finding.cost > 0 ? "warning" : "s0", finding.headline, finding.explanation);
  }
  for (const std::string& damage : run.damage) {
    add("bad", "Part of the folder cannot be read", damage);
  }
  return Html(R"(<h2>What limits the run</h2><div id="findings">{}</div>)", cards);
}

Html curves_section(const Run& run) {
  using Scale = Chart::Scale;
  const Curve& held_out = run.logged.held_out_loss;
  const Curve memory = run.peak_bytes();
  const bool is_script = run.job.is_script();
  const auto scientific = [](double value) { return fmt::format("{:.3g}", value); };
  std::vector<Chart> charts{
      {"Loss",
       {{"training", run.loss()}, {"held out", held_out, /*is_dotted=*/true}},
       Scale::fitted,
       loss_text},
      {is_script ? "Steps per second" : "Tokens per second",
       {{"", is_script ? run.pace() : run.speed()}},
       Scale::linear,
       rate_text},
      {"Learning rate", {{"", run.learning_rate()}}, Scale::linear, scientific},
      {"Gradient norm", {{"", run.logged.grad_norm}}, Scale::fitted, scientific},
      {"Peak memory in GiB",
       {{"fullest rank", memory}},
       Scale::linear,
       bytes_text,
       gibibyte,
       is_script ? std::nullopt : std::optional(static_cast<double>(run.job.planned_bytes))}};
  for (size_t i = 1; i < run.attempts.size(); ++i) {
    for (Chart* chart : {&charts[0], &charts[1]}) {
      chart->restart_steps.push_back(static_cast<double>(run.attempts[i].start.step));
    }
  }
  for (size_t i = 0; i < measures.size(); ++i) {
    charts.push_back({std::string(measures.at(i).title),
                      {{"training", run.logged.measured.at(i)},
                       {"held out", run.logged.held_out_measured.at(i), /*is_dotted=*/true}},
                      Scale::fitted,
                      scientific});
  }
  Html figures;
  for (const Chart& chart : charts) figures.add("{}", draw(chart));
  return figures.empty() ? figures
                         : Html(R"(<h2>Curves</h2><div class="charts">{}</div>)", figures);
}

Html settings_section(const Run& run) {
  Html rows;
  for (const auto& [name, value] : run.settings) {
    rows.add(R"(<tr><td class="text">{}<td class="text">{})", name, value);
  }
  if (rows.empty()) return {};
  return Html(R"(<details class="card"><summary>Settings <small>as given</small></summary>)"
              R"(<table class="settings">{}</table></details>)",
              rows);
}

}  // namespace

Html state_badge(const Condition& condition) {
  const char* tone = condition.is_complete() ? "good" : "warning";
  return Html(R"(<span class="state {}">{}</span>)", condition.is_bad() ? "bad" : tone,
              condition.name());
}

std::string batch_text(const Run& run) {
  if (!run.job.is_script()) return std::to_string(run.job.global_batch_size);
  const Attempt* attempt = run.measured();
  if (attempt == nullptr || attempt->whole.samples <= 0) return "-";
  return std::to_string(
      std::llround(attempt->whole.samples / attempt->whole.work(WorkUnit::steps)));
}

Html describe_run(const Subject& subject) {
  const Run& run = subject.run;
  const Start& job = run.job;
  Html lead;
  if (!job.model.empty()) lead.add("<p>{}{}", job.model, job.data.empty() ? "" : " on " + job.data);
  if (job.is_script()) {
    lead.add(R"(<p>{}<p class="soft">{})", job.script, layout_text(job));
    if (const std::string batch = batch_text(run); batch != "-") {
      lead.add(", {} samples a step", batch);
    }
  } else if (!job.hosts.empty()) {
    lead.add(R"(<p class="soft">{}, {} an update)", layout_text(job),
             count_text(job.global_batch_size, "example"));
  }
  if (!subject.condition.detail.empty()) {
    lead.add(R"(<p class="soft">{})", subject.condition.detail);
  }
  return Html("<div>{}</div>\n{}\n{}\n{}\n{}\n{}\n{}{}\n{}\n", lead, tiles(run),
              findings_section(run), curves_section(run), time_section(run), memory_section(run),
              faults_section(run), events_section(subject), settings_section(run));
}

}  // namespace xlaunch
