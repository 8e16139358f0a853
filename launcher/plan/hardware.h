#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/job/plan/memory_plan.h"

namespace xlaunch {

// What one rank runs on.
struct Hardware {
  std::string name;
  Processor processor = Processor::cpu;
  int64_t memory_bytes = 0;
  bool has_bf16 = false;
  // Beside a GPU: the rank's share of the host's memory, if that is known.
  std::optional<int64_t> host_bytes;
  bool is_assumed = false;
  bool has_nvlink = false;

  // This machine's CPU, and one worker's share of the memory that is free now.
  static Hardware this_machine(int local_workers);
  // The least that any of these GPUs has, given as entries of CUDA_VISIBLE_DEVICES.
  static Hardware these_gpus(const std::vector<std::string>& entries);
  // A GPU as sites call theirs: "a100", "nvidia_h100" or "Tesla-V100-SXM2-32GB".
  static std::optional<Hardware> known(std::string_view name);
  // The GPU that --assume_device names. Refuses an unknown one, listing those that are known.
  static Hardware assumed(const Setting& name);
};

// "31", "31GB" or "31 GiB", which all count GiB as a machine's memory is sold.
int64_t parse_host_memory(const Setting& size);

}  // namespace xlaunch
