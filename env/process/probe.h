#pragma once

#include <functional>
#include <string>
#include <vector>

#include "env/base/seconds.h"

namespace xlaunch {

// A question put to something that may be broken. It is asked in a child process, so that a crash
// or a hang there costs only the answer.
struct Probe {
  // Standard output and error together.
  std::string output;
  // Empty if the child ended well and in time.
  std::string failure;

  // A driver that is not kept loaded takes seconds to wake several GPUs.
  static constexpr Seconds usual_patience{10};

  // Runs `print_answer` in a fork, so the calling process must have no other threads.
  static Probe run(const std::function<void()>& print_answer, Seconds patience = usual_patience);
  // `variable`, if any, is set to 1 for the program.
  static Probe run_program(const std::vector<std::string>& argv, const char* variable = nullptr);
};

}  // namespace xlaunch
