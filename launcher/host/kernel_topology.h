#pragma once

#include <filesystem>
#include <vector>

#include "launcher/host/binding.h"

namespace xlaunch {

// What load_topology gives, from /sys: for the wheel, which brings no hwloc. Empty if the kernel
// does not describe every one of the CPUs. `root` stands for "/".
std::vector<Cpu> read_kernel_topology(const std::vector<int>& allowed,
                                      const std::filesystem::path& root = "/");

}  // namespace xlaunch
