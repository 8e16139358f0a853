#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "apps/xlaunch/arguments.h"
#include "apps/xlaunch/commands.h"
#include "apps/xlaunch/completion.h"
#include "apps/xlaunch/help.h"
#include "apps/xlaunch/installation.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/version.h"
#include "env/base/visible.h"
#include "launcher/cluster/ssh_node.h"
#include "launcher/options/executable.h"

namespace xlaunch {
namespace {

// The help or the version, if `flags` or the command's own arguments ask for one.
std::optional<std::string> answer_question(const Settings& flags, const Command* command,
                                           const Arguments& rest) {
  const Arguments own(rest.begin(),
                      command != nullptr ? std::ranges::find(rest, "--") : rest.begin());
  const auto has = [&](const char* word) { return std::ranges::count(own, word) > 0; };
  if (is_switched_on(flags, "help") || has("--help") || has("-h")) {
    return command != nullptr ? help_for(*command) : general_help();
  }
  if (is_switched_on(flags, "version") || has("--version")) {
    return fmt::format("xlaunch {}\n", version());
  }
  return std::nullopt;
}

// Null if `name` is a program's.
const Command* command_named(const std::string& name, const Settings& flags) {
  const Command* command = names_a_program(flags) ? nullptr : find_command(name);
  if (command == nullptr || !command->yields_to_program) return command;
  const bool launches = flags.size() > flags.count("help") + flags.count("version");
  std::error_code absent;
  const bool is_program =
      flags.contains("hostfile") || fs::exists(name, absent) || find_executable(name);
  return launches && is_program ? nullptr : command;
}

int dispatch(Arguments arguments) {
  if (arguments == Arguments{ssh_node_command}) return serve_ssh_node();
  if (!arguments.empty() && arguments.front() == complete_command) {
    print_verbatim(complete({arguments.begin() + 1, arguments.end()}));
    return 0;
  }
  if (!arguments.empty() && arguments.front() == "launch") arguments.erase(arguments.begin());
  Settings flags;
  Arguments rest = take_leading_flags(arguments, flags);
  const Command* command = rest.empty() ? nullptr : command_named(rest.front(), flags);
  if (const auto answer = answer_question(flags, command, rest)) {
    print_result(*answer);
    return 0;
  }
  if (rest.empty() || rest.front().empty()) refuse("name a command or a program; see --help");

  if (command == nullptr) {
    return (flags.contains("hostfile") ? run_on_hosts : run_program)(flags, rest);
  }
  if (command->needs_runtime) require_runtime(command->name);
  if (command->name == "train" || command->name == "test") {
    Settings all = flags;
    const Arguments own = take_launch_flags(rest, all);
    if (all.contains("hostfile")) return run_on_hosts(all, own);
  }
  rest.erase(rest.begin());
  return command->run(flags, rest);
}

// Otherwise the next file opened would take a closed stream's place, and receive its output.
void open_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

}  // namespace
}  // namespace xlaunch

int main(int argc, char** argv) {
  xlaunch::open_closed_streams();
  return xlaunch::run_main([&] { return xlaunch::dispatch({argv + 1, argv + argc}); });
}
