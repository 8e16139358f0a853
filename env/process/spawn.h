#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/file.h"

namespace xlaunch {

// Environment variables, by name.
using Variables = std::map<std::string, std::string>;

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

// The signals that a child starts with.
enum class Signals {
  // None is blocked, and SIGKILL comes when the thread that started the child ends.
  fresh,
  // As `fresh`, but SIGUSR1 and SIGUSR2 are blocked, and so wait until the child has handlers.
  user_deferred,
  // The child blocks and ignores what the caller does, and may outlive the calling thread.
  inherited,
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
  Signals signals = Signals::fresh;
};

// Starts a child, which the caller must reap. Any thread may call this. The child keeps every
// descriptor without FD_CLOEXEC, such as the /dev/fd/63 of a shell's `<(command)`. Throws
// std::system_error if the program cannot be executed.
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

// Raises this process's limit of open descriptors to `count`, or as near as it may.
void allow_descriptors(size_t count);

// "SIGTERM"
std::string signal_name(int signal);
std::optional<int> signal_number(std::string_view name);

}  // namespace xlaunch
