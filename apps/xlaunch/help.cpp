#include "apps/xlaunch/help.h"

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/visible.h"
#include "launcher/options/flag_table.h"
#include "runtime/job/settings/command_line.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {
namespace {

constexpr std::string_view general_example = R"(xlaunch --nproc_per_node 8 train.py --epochs 3
xlaunch --num_processes 2 train
xlaunch train --help)";

// `first` stands before the first line, and `later` before each of the others.
std::string prefixed(std::string_view lines, std::string_view first, std::string_view later) {
  std::string text(first);
  for (const char character : trim(lines)) {
    text += character;
    if (character == '\n') text += later;
  }
  return text + '\n';
}

std::string example_section(std::string_view example) {
  return "\nExample:\n" + prefixed(example, "  ", "  ");
}

int run_help(const Invocation& call) {
  const Arguments& arguments = call.arguments;
  if (arguments.size() > 1) refuse("help does not take {:?}; name one command", arguments[1]);
  const Command* command = arguments.empty() ? nullptr : find_command(arguments.front());
  if (command == nullptr && !arguments.empty()) {
    refuse("no command is called {:?}; `xlaunch help` lists them", arguments.front());
  }
  print_result(command != nullptr ? help_for(*command) : general_help());
  return 0;
}

}  // namespace

std::string general_help() {
  const auto row = [](std::string_view usage, std::string_view summary) {
    return fmt::format("  xlaunch {:<40} {}\n", usage.substr(0, usage.find('\n')), summary);
  };
  std::string text =
      "Usage:\n" + row("[LAUNCH] PROGRAM [ARGS]", "run script.py, -m module or any executable");
  for (const Command& command : commands()) text += row(command.usage, command.summary);
  return text + example_section(general_example) +
         describe_flags("LAUNCH, the flags of torchrun and `accelerate launch`, with - or _",
                        launch_flags());
}

std::string help_for(const Command& command) {
  std::string text = prefixed(command.usage, "Usage: xlaunch ", "       xlaunch ") +
                     prefixed(command.description, "\n", "") + example_section(command.example);
  text += describe_flags("Options", command.options);
  if (command.takes_settings()) {
    for (const auto& [title, rows] : training_rows()) text += describe_flags(title, rows);
  }
  return text;
}

Command help_command() {
  return {.name = "help",
          .usage = "help [COMMAND]",
          .summary = "the same as `xlaunch COMMAND --help`",
          .description = "Shows what a command does and takes. Alone, it lists the commands.",
          .example = "xlaunch help train",
          .operand = "COMMAND",
          .yields_to_program = true,
          .run = run_help};
}

}  // namespace xlaunch
