#pragma once

#include <cstdint>
#include <string>

#include "runtime/spec/memory_plan.h"

namespace xlaunch {

// What one rank runs on.
struct Hardware {
  std::string name;
  Processor processor = Processor::cpu;
  int64_t memory_bytes = 0;
  bool has_bf16 = false;

  // This machine's CPU, and one worker's share of the memory that is free now.
  static Hardware this_machine(int local_workers);
  // The GPU that --assume_device names. Refuses an unknown one, listing those that are known.
  static Hardware assumed(const JobSettings::Value& name);
};

}  // namespace xlaunch
