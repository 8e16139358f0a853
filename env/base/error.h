#pragma once

#include <fmt/format.h>

#include <functional>
#include <stdexcept>
#include <string_view>

namespace xlaunch {

inline constexpr int refusal_status = 2;

// A command, setting or input that cannot be used. The message is one line that gives the place,
// the value and a remedy. Trying again would not help, so the launcher never restarts after one.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal(fmt::format(format, std::forward<Args>(args)...));
}

// A fault that is not the user's input; the program exits with 1.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

// Throws std::system_error, reading "`action`: <errno's text>".
[[noreturn]] void fail_with_errno(std::string_view action);

// Writes "xlaunch: `message`" as one line to standard error.
void print_notice(std::string_view message);

template <class... Args>
void notice(fmt::format_string<Args...> format, Args&&... args) {
  print_notice(fmt::format(format, std::forward<Args>(args)...));
}

// Runs a program's body, prints what it throws, and returns the exit status.
int run_main(const std::function<int()>& body);

}  // namespace xlaunch
