#pragma once

#include <filesystem>
#include <string>

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// What `xlaunch config` saves.
struct LaunchChoices {
  bool use_gpus = false;
  int nodes = 1;
  int node_rank = 0;
  std::string main_address;
  int main_port = 29500;
  int local_workers = 1;
  Strategy strategy = Strategy::ddp;
  std::string mixed_precision;

  // What suits this machine.
  static LaunchChoices detect();
  // In the form that accelerate writes and reads.
  std::string to_yaml() const;
};

// Asks on standard error and reads standard input. Both refuse to go on once input has ended.
LaunchChoices ask_for_choices(LaunchChoices detected);
bool ask_yes_or_no(const std::string& question, bool usual);

// Replaces the file in one step, having copied an earlier one to the first free FILE.bak.N.
void save_keeping_copy(const std::filesystem::path& path, const std::string& text);

}  // namespace xlaunch
