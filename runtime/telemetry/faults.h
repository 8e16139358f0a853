#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/telemetry/records.h"

namespace xlaunch {

// What a run's history tells of one start of its workers.
struct Stint {
  Start start;
  // Of its last sample.
  double last_time = 0;
  int64_t last_step = 0;
  // Its workers finished, or saved and stopped.
  bool has_ended = false;
};

struct Fault {
  int64_t attempt = 0;
  double time = 0;
  // One line. Empty if the launcher recorded none.
  std::string cause;
  // The training before it that had to be done again.
  double lost_seconds = 0;
  // From then until training went on, or until the next fault.
  double idle_seconds = 0;
  // The start that followed, if one did.
  std::optional<int64_t> resumed_step;
  std::string source;
};

struct FaultAccount {
  std::vector<Fault> faults;
  // From the first start on. Time between two launches is the user's or the scheduler's, and does
  // not count.
  double wall_seconds = 0;
  double lost_seconds = 0;
  double idle_seconds = 0;

  double useful_share() const {
    return wall_seconds > 0 ? 1 - (lost_seconds + idle_seconds) / wall_seconds : 1;
  }
};

// Both are in the order in which they were written.
FaultAccount account_for_faults(const std::vector<Stint>& stints,
                                const std::vector<LauncherNote>& notes);

// From a run's history, whose damaged lines they leave out.
std::vector<Stint> read_stints(const std::filesystem::path& output);
std::vector<LauncherNote> read_launcher_notes(const std::filesystem::path& output);

}  // namespace xlaunch
