#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/file.h"
#include "env/base/seconds.h"
#include "launcher/os/variables.h"

namespace xlaunch {

// The launcher ignores these and reads errno instead. Its children get them back.
inline constexpr int write_error_signals[] = {SIGPIPE, SIGXFSZ};

struct Pipe {
  Descriptor read;
  Descriptor write;

  static Pipe open();
};

// How a process ended.
struct Exit {
  int code = 0;
  int signal = 0;

  static Exit from_wait_status(int wait_status);
  // As a shell reports it.
  int status() const { return signal != 0 ? 128 + signal : code; }
  bool operator==(const Exit&) const = default;
};

struct SpawnRequest {
  // The first is the executable's path.
  std::vector<std::string> argv;
  // The whole environment.
  Variables environment;
  int input = 0;
  int output = 1;
  int errors = 2;
  // Empty: those of the caller.
  std::vector<int> cpus;
  bool own_session = false;
  // Starts it with SIGUSR1 and SIGUSR2 blocked, so that they wait until it has handlers for them.
  bool defers_user_signals = false;
};

// Starts a child, which the caller must reap. It gets SIGKILL if the calling thread dies.
// Throws std::system_error if it cannot be executed.
pid_t spawn(const SpawnRequest& request);

Exit wait_for_exit(pid_t child);

// Becomes the program of `request`, keeping this process's streams, CPUs and session.
[[noreturn]] void replace_process(const SpawnRequest& request);

Variables current_environment();

struct Captured {
  Exit exit;
  std::string output;
};

// Runs a child to its end, with `variables` added to its environment and standard error inherited.
Captured run_and_capture(const std::vector<std::string>& argv, const Variables& variables = {});

std::filesystem::path own_executable();

// The executable `name` in the folder of the running one.
std::filesystem::path sibling_executable(std::string_view name);

// "SIGTERM"
std::string signal_name(int signal);
std::optional<int> signal_number(std::string_view name);

}  // namespace xlaunch
