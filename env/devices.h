#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

// `root` stands for "/" in all of these, so that tests can describe a machine in a folder.

// The NVIDIA GPUs that this process may use, as entries of CUDA_VISIBLE_DEVICES.
std::vector<std::string> visible_gpus(const std::filesystem::path& root = "/");

// Whether the machine shows a device of any vendor that PyTorch might train on.
bool has_accelerator(const std::filesystem::path& root = "/");

// The CPUs nearest to one of visible_gpus(); empty if that is unknown.
std::vector<int> cpus_near_gpu(std::string_view gpu, const std::filesystem::path& root = "/");

// The CPUs that this process may run on, in rising order.
std::vector<int> allowed_cpus();

// The content of a file under /proc or /sys, if it can be read.
std::optional<std::string> read_kernel_file(const std::filesystem::path& path);

}  // namespace xlaunch
