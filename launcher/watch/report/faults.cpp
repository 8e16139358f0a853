// The section that gives each fault's cause and cost.

#include <algorithm>
#include <ranges>

#include "launcher/watch/report/report.h"
#include "launcher/watch/wording.h"

namespace xlaunch {

namespace {

constexpr int64_t most_faults = 100;

std::string resumption_text(const Fault& fault) {
  if (!fault.resumed_step) return "-";
  if (*fault.resumed_step == 0) return "the beginning";
  return fmt::format("step {}{}", fmt::group_digits(*fault.resumed_step),
                     fault.source.empty() ? "" : ", from a " + fault.source);
}

}  // namespace

Html faults_section(const Run& run) {
  const FaultAccount account = run.faults();
  // Whether a script begins again or resumes is its own affair.
  if (account.faults.empty() || run.job.is_script()) return {};
  const int64_t left_out = std::max<int64_t>(std::ssize(account.faults) - most_faults, 0);
  Html rows;
  for (const Fault& fault : account.faults | std::views::drop(left_out)) {
    const auto cost = [&](double seconds) {
      return fault.resumed_step ? duration_text(seconds) : "-";
    };
    rows.add(R"(<tr><td class="text">{}<td>{}<td>{}<td class="text">{})",
             fault.cause.empty() ? "No cause was recorded" : fault.cause, cost(fault.lost_seconds),
             cost(fault.idle_seconds), resumption_text(fault));
  }
  return Html(R"(<h2>Faults</h2><div class="card" id="faults"><p>{} of {} was useful.{})"
              R"(<div class="scroll"><table><tr><th class="text">Cause<th>Work lost<th>Standstill)"
              R"(<th class="text">Went on after{}</table></div></div>)",
              percent_text(account.useful_share()), duration_text(account.wall_seconds),
              left_out > 0 ? fmt::format(" These are the last {} faults of {}.", most_faults,
                                         fmt::group_digits(account.faults.size()))
                           : "",
              rows);
}

}  // namespace xlaunch
