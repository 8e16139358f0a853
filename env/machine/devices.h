#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "env/machine/nvml.h"

namespace xlaunch {

// What the kernel tells of the NVIDIA cards, for when NVML does not. `root` stands for "/".
std::vector<Gpu> cards_in_proc(const std::filesystem::path& root = "/");

// The NVIDIA GPUs that this process may use, as entries of CUDA_VISIBLE_DEVICES.
std::vector<std::string> visible_gpus();

// Whether the machine shows a device of any vendor that PyTorch might train on.
bool has_accelerator();

// The CPUs that this process may run on, in rising order.
std::vector<int> allowed_cpus();

// The content of a file under /proc or /sys, if it can be read.
std::optional<std::string> read_kernel_file(const std::filesystem::path& path);

}  // namespace xlaunch
