#include "apps/xlaunch/completion.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/visible.h"
#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {
namespace {

constexpr std::string_view bash_script =
#include "completion/xlaunch.bash.inc"
    ;
constexpr std::string_view zsh_script =
#include "completion/xlaunch.zsh.inc"
    ;

// A row of any of the three tables.
struct Option {
  std::string_view name;
  std::string value_name;
  std::string_view help;
  char letter = 0;
  // An older name, or one that only passes through: offered when nothing else fits.
  bool is_minor = false;
};

void add_launch_flags(std::vector<Option>& options) {
  for (const Flag& flag : launch_flags()) {
    if (!flag.refusal.empty() || flag.name == "help") continue;
    const std::string_view help = find_launch_flag(flag.setting_name())->help;
    options.push_back({flag.name, std::string(flag.value_name), help, flag.letter, help.empty()});
  }
}

void add_train_settings(std::vector<Option>& options) {
  JobSpec job;
  for (const SettingGroup& group : settings_table(job)) {
    for (const SettingRow& row : group.settings) {
      const bool is_switch = row.field.kind == Field::Kind::boolean;
      for (const std::string_view name : row.names) {
        options.push_back(
            {name, is_switch ? "" : row.field.placeholder, row.help, 0, name != row.names.front()});
      }
    }
  }
}

// Without a command, those that stand before one.
std::vector<Option> options_of(const Command* command) {
  using Takes = Command::Takes;
  std::vector<Option> options{{"help", "", "show the help", 'h'}};
  if (command != nullptr) {
    for (const auto& [name, value_name, help] : command->options) {
      options.push_back({name, std::string(value_name), help});
    }
    if (command->takes == Takes::train_settings || command->takes == Takes::job) {
      add_train_settings(options);
    }
  }
  if (command == nullptr || command->takes == Takes::job) add_launch_flags(options);
  return options;
}

// The name in `--some-name=value`, with underscores.
std::string name_in(std::string_view word) {
  std::string name(word.substr(0, word.find('=')).substr(std::min<size_t>(2, word.size())));
  std::ranges::replace(name, '-', '_');
  return name;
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

  // With dashes, if that is how the user has begun.
  void add_options(const std::vector<Option>& options) {
    const bool has_dashes = typed_.find('-', 2) != std::string::npos;
    for (const bool minor : {false, true}) {
      for (const Option& option : options) {
        std::string word = fmt::format("--{}", option.name);
        if (has_dashes) std::ranges::replace(word, '_', '-');
        if (option.is_minor == minor) add(word, option.help);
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
  std::vector<Option> options = options_of(nullptr);
  // The name of the value that the last word waits for.
  std::string awaited;
  bool is_in_program = false;

  const Option* find(const std::string& word) const {
    const std::string name = name_in(word);
    const auto found = std::ranges::find_if(options, [&](const Option& option) {
      return word.starts_with("--") ? option.name == name : word == std::string{'-', option.letter};
    });
    return found == options.end() ? nullptr : &*found;
  }

  void pass(const std::string& word) {
    if (is_in_program || !std::exchange(awaited, "").empty()) return;
    if (word == "--" && command != nullptr) {
      *this = {.is_in_program = command->takes != Command::Takes::command};
    } else if (const Option* option = find(word)) {
      if (word.find('=') == std::string::npos) awaited = option->value_name;
      is_in_program = option->name == "module" || option->name == "no_python";
    } else if (command == nullptr && !word.starts_with('-') && !is_filler(word)) {
      command = find_command(word);
      options = options_of(command);
      is_in_program = command == nullptr;
    }
  }

  static bool is_filler(const std::string& word) {
    return word == "launch" || to_lower(word) == "true" || to_lower(word) == "false";
  }
};

int run_completion(const Settings& flags, const Arguments& arguments) {
  if (!flags.empty()) flags.begin()->second.reject("has no use in completion; leave it out");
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
    const Option* option = place.find(typed);
    place.awaited = option == nullptr ? "FILE" : option->value_name;
    if (place.awaited.empty()) place.awaited = "true|false";
    typed.erase(0, equals + 1);
  }

  Answer answer(typed);
  if (place.is_in_program) {
    answer.add_values("FILE");
  } else if (!place.awaited.empty()) {
    answer.add_values(place.awaited);
  } else if (typed.starts_with('-')) {
    answer.add_options(place.options);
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
