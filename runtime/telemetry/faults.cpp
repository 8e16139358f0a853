#include "runtime/telemetry/faults.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <functional>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "runtime/telemetry/run_files.h"

namespace xlaunch {
namespace {

constexpr std::string_view failure_heading = "first failure: ";

// By job and attempt.
using Endings = std::map<std::pair<std::string, int64_t>, Fault>;

Endings find_endings(const std::vector<LauncherNote>& notes) {
  Endings endings;
  for (const LauncherNote& note : notes) {
    if (note.stage == LauncherNote::Stage::running || note.text.empty()) continue;
    const size_t heading = note.text.find(failure_heading);
    const size_t begin = heading == std::string::npos ? 0 : heading + failure_heading.size();
    endings.try_emplace({note.job_id, note.attempt},
                        Fault{note.attempt, note.time,
                              note.text.substr(begin, note.text.find('\n', begin) - begin)});
  }
  return endings;
}

// When `stint` reached the state that `next` began from.
double time_of_state(const Stint& stint, const Start& next) {
  const Start& start = stint.start;
  if (next.step <= start.step) return start.time;
  if (next.state_time > 0) return std::max(next.state_time, start.time);
  if (next.step >= stint.last_step) return stint.last_time;
  return std::lerp(start.time, stint.last_time,
                   static_cast<double>(next.step - start.step) /
                       static_cast<double>(stint.last_step - start.step));
}

// The fault that ended `stint`, and those of the attempts after it that never came to train.
std::vector<Fault> faults_after(const Stint& stint, const Start* next, const Endings& endings) {
  const Start& start = stint.start;
  // Under another launcher a job has no id.
  const bool is_same_job =
      next != nullptr && next->job_id == start.job_id && next->attempt > start.attempt;
  const int64_t end = is_same_job ? next->attempt : std::numeric_limits<int64_t>::max();
  const int64_t first = start.attempt + (stint.has_ended ? 1 : 0);
  std::vector<Fault> faults;
  for (auto ending = endings.lower_bound({start.job_id, first});
       ending != endings.end() && ending->first < std::pair(start.job_id, end); ++ending) {
    faults.push_back(ending->second);
  }
  if (next == nullptr) return faults;
  if (!stint.has_ended) {
    if (faults.empty() || faults.front().attempt != start.attempt) {
      faults.insert(faults.begin(), {start.attempt, std::max(stint.last_time, next->state_time)});
    }
    faults.front().lost_seconds = std::max(faults.front().time - time_of_state(stint, *next), 0.0);
  }
  for (size_t i = 0; i < faults.size(); ++i) {
    const bool is_last = i + 1 == faults.size();
    const double until = !is_last ? faults[i + 1].time : is_same_job ? next->time : 0;
    faults[i].idle_seconds = std::max(until - faults[i].time, 0.0);
    faults[i].resumed_step = next->step;
    faults[i].source = next->source;
  }
  return faults;
}

void for_each_record(const fs::path& file, const std::function<void(const Json&)>& use) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    try {
      use(parse_json(line, ""));
    } catch (const std::exception&) {
      continue;
    }
  }
}

}  // namespace

FaultAccount account_for_faults(const std::vector<Stint>& stints,
                                const std::vector<LauncherNote>& notes) {
  const Endings endings = find_endings(notes);
  FaultAccount account;
  for (size_t i = 0; i < stints.size(); ++i) {
    const Stint& stint = stints[i];
    const Start* next = i + 1 < stints.size() ? &stints[i + 1].start : nullptr;
    double end_time = stint.last_time;
    for (Fault& fault : faults_after(stint, next, endings)) {
      if (fault.attempt == stint.start.attempt) end_time = fault.time;
      account.lost_seconds += fault.lost_seconds;
      account.idle_seconds += fault.idle_seconds;
      account.faults.push_back(std::move(fault));
    }
    account.wall_seconds += std::max(end_time - stint.start.time, 0.0);
  }
  account.wall_seconds += account.idle_seconds;
  return account;
}

std::vector<Stint> read_stints(const fs::path& output) {
  std::vector<Stint> stints;
  for_each_record(output / samples_file, [&](const Json& record) {
    if (record.at("kind") == "start") stints.push_back({read_start(record)});
    Stint& stint = stints.at(stints.size() - 1);
    stint.last_time = record.at("time");
    stint.last_step = record.value("step", stint.last_step);
    stint.has_ended = record.at("kind") == "end";
  });
  return stints;
}

std::vector<LauncherNote> read_launcher_notes(const fs::path& output) {
  std::vector<LauncherNote> notes;
  for_each_record(output / launcher_file,
                  [&](const Json& record) { notes.push_back(read_launcher_note(record)); });
  return notes;
}

}  // namespace xlaunch
