#include "launcher/options/flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {
namespace {

// An argument such as "--nproc-per-node=2" or "-t3", taken apart.
struct Word {
  std::string written;
  // With underscores; empty for a short flag.
  std::string name;
  std::optional<std::string> value;

  explicit Word(const std::string& argument) {
    if (!argument.starts_with("--")) {
      written = argument.substr(0, 2);
      if (argument.size() > 2) value = argument.substr(argument[2] == '=' ? 3 : 2);
      return;
    }
    const size_t equals = argument.find('=');
    written = argument.substr(0, equals);
    name = written.substr(2);
    std::ranges::replace(name, '-', '_');
    if (equals != std::string::npos) value = argument.substr(equals + 1);
  }
};

[[noreturn]] void refuse_unknown(const Word& word) {
  std::vector<std::string> names;
  for (const Flag& flag : launch_flags()) names.emplace_back(flag.name);
  if (const auto close = closest_word(word.name, names); close && !word.name.empty()) {
    refuse("unknown flag {}; did you mean --{}?", word.written, *close);
  }
  refuse("unknown flag {}; see --help, and put a program's own flags after its name", word.written);
}

const Flag& look_up(const Word& word) {
  if (const Flag* exact = find_launch_flag(word.name)) return *exact;
  std::vector<const Flag*> matches;
  for (const Flag& flag : launch_flags()) {
    if (word.name.empty() ? word.written[1] == flag.letter : flag.name.starts_with(word.name)) {
      matches.push_back(&flag);
    }
  }
  // A prefix that is unique among torchrun's flags must keep its meaning here.
  const auto is_foreign = [](const Flag* flag) {
    return flag->peer != Flag::Peer::torchrun && flag->peer != Flag::Peer::both;
  };
  if (!std::ranges::all_of(matches, is_foreign)) std::erase_if(matches, is_foreign);
  if (matches.empty()) refuse_unknown(word);
  if (matches.size() == 1) return *matches.front();
  refuse("{} could be --{} or --{}; write it out", word.written, matches[0]->name,
         matches[1]->name);
}

bool is_boolean(std::string_view argument) {
  const std::string word = to_lower(argument);
  return word == "true" || word == "false";
}

// Stores the flag at `index`, and moves `index` to the last argument that belongs to it.
void take(const Flag& flag, const Arguments& arguments, size_t& index, bool before_program,
          Settings& flags) {
  Word word(arguments[index]);
  if (!flag.refusal.empty()) refuse("{} cannot be honoured: {}", word.written, flag.refusal);
  const bool has_next = index + 1 < arguments.size();
  if (!word.value && !flag.value_name.empty()) {
    if (!has_next || arguments[index + 1].starts_with("--")) {
      refuse("{0} needs a value; write {0} {1}", word.written, flag.value_name);
    }
    word.value = arguments[++index];
  }
  if (!word.value && has_next && is_boolean(arguments[index + 1])) {
    // `true` and `false` are programs too.
    const std::string& next = arguments[index + 1];
    const bool is_program = before_program && next == to_lower(next) &&
                            (index + 2 == arguments.size() || flag.name == "no_python");
    if (!is_program) word.value = arguments[++index];
  }
  Setting setting{word.value.value_or("true"), word.written};
  if (flag.value_name.empty()) setting.value = setting.to_bool() ? "true" : "false";

  for (const Flag& other : launch_flags()) {
    if (&other == &flag || other.setting_name() != flag.setting_name()) continue;
    const Setting* earlier = find_setting(flags, other.name);
    if (earlier != nullptr && earlier->value != setting.value) {
      refuse("{} and {} are the same setting; give one", earlier->quoted(), setting.quoted());
    }
  }
  flags.insert_or_assign(std::string(flag.name), std::move(setting));
}

}  // namespace

Arguments take_leading_flags(const Arguments& arguments, Settings& flags) {
  size_t index = 0;
  for (; index < arguments.size(); ++index) {
    const std::string& argument = arguments[index];
    if (argument == "--") {
      ++index;
      break;
    }
    if (argument.size() < 2 || argument[0] != '-') break;
    take(look_up(Word(argument)), arguments, index, /*before_program=*/true, flags);
  }
  return {arguments.begin() + static_cast<ptrdiff_t>(index), arguments.end()};
}

Arguments take_launch_flags(const Arguments& arguments, Settings& flags) {
  Arguments rest;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const std::string& argument = arguments[index];
    const Flag* flag = argument.starts_with("--") ? find_launch_flag(Word(argument).name) : nullptr;
    if (flag == nullptr || flag->name == "gradient_accumulation_steps" || flag->name == "help") {
      rest.push_back(argument);
    } else {
      take(*flag, arguments, index, /*before_program=*/false, flags);
    }
  }
  return rest;
}

Arguments find_misplaced_flags(const Arguments& program_arguments) {
  // Scripts have flags of their own called --cpu, --log_dir or --mixed_precision; not these.
  constexpr std::string_view telltale[] = {
      "num_processes", "nproc_per_node",  "nnodes",       "num_machines",      "machine_rank",
      "multi_gpu",     "main_process_ip", "rdzv_backend", "main_process_port", "rdzv_endpoint",
      "rdzv_id",       "max_restarts",    "standalone"};
  Arguments found;
  for (const std::string& argument : program_arguments) {
    if (!argument.starts_with("--")) continue;
    const Word word(argument);
    if (std::ranges::count(telltale, word.name) > 0) found.push_back(word.written);
  }
  return found;
}

}  // namespace xlaunch
