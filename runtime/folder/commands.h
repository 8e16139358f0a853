#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "env/base/file.h"
#include "runtime/folder/record.h"

namespace xlaunch {

// The commands of one scheduler's job that had a folder before the one that has it now. A restart
// runs the whole batch script again, and these must then leave the folder to the later command.
struct EarlierCommands {
  std::string launch_id;
  // Whether each, by its digest, came to its end.
  std::map<std::string, bool> has_ended;
  // The last start of the job in which one of them was passed over; 0 if there was none.
  int64_t passed_over_in = 0;

  // Has no commands if the folder lists none of this job.
  static EarlierCommands read(const fs::path& folder, const std::string& launch_id);
  void write(const fs::path& folder) const;
};

// For the folder's owner, before `next` becomes its record.
void note_earlier_command(const fs::path& folder, const RunRecord& next);

// Whether the run of `source`, its folder or a checkpoint, is that of a command which the restarted
// script has yet to reach. Its weights are then not those that the script means at this point.
bool is_ahead_of_script(const fs::path& source);

}  // namespace xlaunch
