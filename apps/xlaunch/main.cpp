#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "apps/xlaunch/commands.h"
#include "apps/xlaunch/completion.h"
#include "apps/xlaunch/help.h"
#include "apps/xlaunch/installation.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/version.h"
#include "env/base/visible.h"
#include "env/base/words.h"
#include "launcher/cluster/scheduler.h"
#include "launcher/cluster/slurm.h"
#include "launcher/cluster/ssh_job.h"
#include "launcher/cluster/ssh_node.h"
#include "launcher/host/launch.h"
#include "launcher/options/engine.h"
#include "launcher/options/flags.h"
#include "launcher/options/program.h"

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

// `words` begin with the program.
int run_program(const Settings& flags, const Arguments& words) {
  LaunchOptions options = resolve_launch_options(flags, Workload::program);
  compare_with_allocation(options);
  Program program = resolve_program(words, options.given);
  choose_engine(options, program);
  // Any other program would only find the probe's variables in its environment.
  if (!options.given.contains("probe")) options.health.probe = mentions_python(program.argv);
  return launch(options, program);
}

// For flags with --hostfile. `words` begin with the command's or the program's name.
int run_on_hosts(const Settings& flags, const Arguments& words) {
  const SshJob job = SshJob::plan(flags, words);
  if (!is_switched_on(flags, "dry_run")) return job.run();
  print_result(job.describe());
  return 0;
}

int dispatch(Arguments arguments) {
  if (arguments == Arguments{ssh_node_command}) return serve_ssh_node();
  if (!arguments.empty() && arguments.front() == complete_command) {
    print_verbatim(complete({arguments.begin() + 1, arguments.end()}));
    return 0;
  }
  if (!arguments.empty() && arguments.front() == "launch") arguments.erase(arguments.begin());
  Settings flags;
  const Arguments rest = take_leading_flags(arguments, flags);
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
  Invocation call = command->parse(flags, {rest.begin() + 1, rest.end()});
  if (is_listed(command->name, "train generate test") && call.flags.contains("hostfile")) {
    for (const auto& [name, given] : call.options) {
      call.arguments.insert(call.arguments.begin(), fmt::format("--{}={}", name, given.value));
    }
    call.arguments.emplace(call.arguments.begin(), command->name);
    return run_on_hosts(call.flags, call.arguments);
  }
  return command->run(call);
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
