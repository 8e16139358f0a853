#pragma once

#include <string>
#include <vector>

#include "env/process/spawn.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

// What ssh runs on each host. It is no part of the interface.
inline constexpr const char* ssh_node_command = "--ssh-node";

// A host's part of the job. It travels on ssh's standard input, where neither a shell nor `ps` sees
// it. Each byte after it is a signal for the launcher, and the end of the input stops the launcher.
struct NodeOrder {
  std::string folder;
  Variables variables;
  std::vector<int> slots;
  // What follows "xlaunch".
  Arguments command;

  std::string serialize() const;
};

// Carries out the order on standard input, and returns the launcher's status.
int serve_ssh_node();

}  // namespace xlaunch
