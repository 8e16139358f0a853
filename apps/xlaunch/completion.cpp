#include "apps/xlaunch/completion.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/visible.h"
#include "launcher/options/flag_table.h"
#include "runtime/job/settings/command_line.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {
namespace {

constexpr std::string_view bash_script =
#include "completion/xlaunch.bash.inc"
    ;
constexpr std::string_view zsh_script =
#include "completion/xlaunch.zsh.inc"
    ;

using Rows = std::vector<const SettingRow*>;

// The flags that `command` takes or, without one, those that stand before a command.
Rows rows_of(const Command* command) {
  static const SettingRow help = option("help", "", "show the help");
  Rows rows{&help};
  const auto add = [&](std::span<const SettingRow> more) {
    for (const SettingRow& row : more) {
      if (row.refusal.empty()) rows.push_back(&row);
    }
  };
  if (command != nullptr) add(command->options);
  if (command != nullptr && command->takes_settings()) {
    for (const SettingGroup& group : training_rows()) add(group.settings);
  }
  if (command == nullptr || command->takes == Command::Takes::job ||
      command->takes == Command::Takes::launch_flags) {
    add(launch_flags());
  }
  if (command != nullptr) {
    std::erase_if(rows, [](const SettingRow* row) { return row->peer == SettingRow::Peer::train; });
  }
  return rows;
}

std::string awaited_by(const SettingRow& row) {
  return row.field.needs_value() ? row.field.placeholder : "";
}

class Answer {
 public:
  explicit Answer(std::string typed) : typed_(std::move(typed)) {}

  void add_commands() {
    for (const Command& command : commands()) add(command.name, command.summary);
  }

  void add_values(std::string_view value_name) {
    for (const std::string& word : split_list(value_name, '|')) {
      if (word == "FILE" || word == "PATH") paths_ = "files";
      if (word == "FOLDER" && paths_ != "files") paths_ = "folders";
      if (word == "COMMAND") add_commands();
      if (std::ranges::any_of(word, [](unsigned char c) { return std::islower(c) != 0; })) {
        add(word, "");
      }
    }
  }

  // With dashes, if that is how the user has begun. Older names, and flags that only pass through,
  // are offered when nothing else fits.
  void add_flags(const Rows& rows) {
    const bool has_dashes = typed_.find('-', 2) != std::string::npos;
    for (const bool minor : {false, true}) {
      for (const SettingRow* row : rows) {
        const std::string_view help =
            row->same_as.empty() ? row->help : find_row(launch_flags(), row->same_as)->help;
        for (const std::string_view name : row->names) {
          std::string word = fmt::format("--{}", name);
          if (has_dashes) std::ranges::replace(word, '_', '-');
          if (minor == (help.empty() || name != row->name())) add(word, help);
        }
      }
      if (!lines_.empty()) return;
    }
  }

  std::string text() const { return fmt::format("{}\n{}", paths_, lines_); }

 private:
  void add(std::string_view word, std::string_view help) {
    const bool is_known = ("\n" + lines_).find(fmt::format("\n{}\t", word)) != std::string::npos;
    if (word.starts_with(typed_) && !is_known) lines_ += fmt::format("{}\t{}\n", word, help);
  }

  std::string typed_;
  std::string_view paths_ = "none";
  std::string lines_;
};

// What the finished words of a command line leave open.
struct Place {
  const Command* command = nullptr;
  Rows rows = rows_of(nullptr);
  // The name of the value that the last word waits for.
  std::string awaited;
  bool is_in_program = false;

  const SettingRow* find(const std::string& word) const {
    const std::string name = long_name_in(word);
    const auto found = std::ranges::find_if(rows, [&](const SettingRow* row) {
      return std::ranges::count(row->names, name) > 0 || word == std::string{'-', row->letter};
    });
    return found == rows.end() ? nullptr : *found;
  }

  void pass(const std::string& word) {
    if (is_in_program || !std::exchange(awaited, "").empty()) return;
    if (word == "--" && command != nullptr) {
      *this = {.is_in_program = command->takes != Command::Takes::command};
    } else if (const SettingRow* row = find(word)) {
      if (word.find('=') == std::string::npos) awaited = awaited_by(*row);
      is_in_program = row->name() == "module" || row->name() == "no_python";
    } else if (command == nullptr && !word.starts_with('-') && !is_filler(word)) {
      command = find_command(word);
      rows = rows_of(command);
      is_in_program = command == nullptr;
    }
  }

  static bool is_filler(const std::string& word) {
    return word == "launch" || to_lower(word) == "true" || to_lower(word) == "false";
  }
};

int run_completion(const Invocation& call) {
  const Arguments& arguments = call.arguments;
  if (arguments != Arguments{"bash"} && arguments != Arguments{"zsh"}) {
    refuse("write `xlaunch completion bash` or `xlaunch completion zsh`");
  }
  print_result(arguments.front() == "bash" ? bash_script : zsh_script);
  return 0;
}

}  // namespace

std::string complete(const Arguments& words) {
  Place place;
  for (size_t index = 0; index + 1 < words.size(); ++index) place.pass(words[index]);
  std::string typed = words.empty() ? "" : words.back();
  if (const size_t equals = typed.find('=');
      typed.starts_with("--") && equals != std::string::npos) {
    const SettingRow* row = place.find(typed);
    place.awaited = row == nullptr ? "FILE" : awaited_by(*row);
    if (place.awaited.empty()) place.awaited = "true|false";
    typed.erase(0, equals + 1);
  }

  Answer answer(typed);
  if (place.is_in_program) {
    answer.add_values("FILE");
  } else if (!place.awaited.empty()) {
    answer.add_values(place.awaited);
  } else if (typed.starts_with('-')) {
    answer.add_flags(place.rows);
  } else {
    answer.add_values(place.command == nullptr ? "COMMAND|FILE" : place.command->operand);
  }
  return answer.text();
}

Command completion_command() {
  return {.name = "completion",
          .usage = "completion bash|zsh",
          .summary = "print the script that completes these commands",
          .description =
              "Prints a script for ~/.bashrc, or for ~/.zshrc after compinit. It asks xlaunch at "
              "each Tab,\nand so stays true after an upgrade.",
          .example = R"sh(eval "$(xlaunch completion bash)")sh",
          .operand = "bash|zsh",
          .yields_to_program = true,
          .run = run_completion};
}

}  // namespace xlaunch
