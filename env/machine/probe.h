#pragma once

#include <functional>
#include <string>
#include <vector>

namespace xlaunch {

// A question put to something that may be broken. It is asked in a child process, so that a crash
// or a hang there costs only the answer.
struct Probe {
  // Standard output and error together.
  std::string output;
  // Empty if the child ended well and in time.
  std::string failure;

  // The calling process must have no other threads.
  static Probe run(const std::function<void()>& print_answer);
  // `variable`, if any, is set to 1 for the program.
  static Probe run_program(const std::vector<std::string>& argv, const char* variable = nullptr);
};

}  // namespace xlaunch
