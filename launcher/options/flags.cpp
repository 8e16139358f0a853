#include "launcher/options/flags.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/options/flag_table.h"
#include "runtime/job/settings/command_line.h"

namespace xlaunch {
namespace {

// The rows that a flag may stand for: by its name, by its letter, or as a prefix of their names.
std::vector<const SettingRow*> find_candidates(const std::string& flag) {
  const std::string name = long_name_in(flag);
  if (const SettingRow* exact = find_row(launch_flags(), name)) return {exact};
  std::vector<const SettingRow*> rows;
  for (const SettingRow& row : launch_flags()) {
    if (row.peer == SettingRow::Peer::train) continue;
    if (name.empty() ? flag == std::string{'-', row.letter} : row.name().starts_with(name)) {
      rows.push_back(&row);
    }
  }
  // A prefix that is unique among torchrun's flags must keep its meaning here.
  const auto is_foreign = [](const SettingRow* row) {
    return row->peer != SettingRow::Peer::torchrun && row->peer != SettingRow::Peer::both;
  };
  if (!std::ranges::all_of(rows, is_foreign)) std::erase_if(rows, is_foreign);
  return rows;
}

const SettingRow* find_abbreviated(const std::string& flag) {
  const auto rows = find_candidates(flag);
  return rows.size() == 1 ? rows.front() : nullptr;
}

[[noreturn]] void refuse_unmatched(const std::string& flag) {
  if (const auto rows = find_candidates(flag); rows.size() > 1) {
    refuse("{} could be --{} or --{}; write it out", flag, rows[0]->name(), rows[1]->name());
  }
  std::vector<std::string> names;
  for (const SettingRow& row : launch_flags()) names.emplace_back(row.name());
  const std::string name = long_name_in(flag);
  if (const auto close = closest_word(name, names); close && !name.empty()) {
    refuse("unknown flag {}; did you mean --{}?", flag, *close);
  }
  refuse("unknown flag {}; see --help, and put a program's own flags after its name", flag);
}

// `true` and `false` are programs too, where they end the command or follow --no_python. Returns
// the place of the first such word, or the end.
Arguments::const_iterator find_boolean_program(const Arguments& arguments) {
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    if (word == arguments.begin() || (*word != "true" && *word != "false")) continue;
    const SettingRow* before = find_abbreviated(flag_in(word[-1]));
    if (before == nullptr || before->field.needs_value()) continue;
    if (word + 1 == arguments.end() || before->name() == "no_python") return word;
  }
  return arguments.end();
}

// Stores the flags of `line` by their names, and returns its other words.
Arguments store_flags(CommandLine line, Settings& flags) {
  for (auto& [row, setting] : line.flags) {
    for (const SettingRow& other : launch_flags()) {
      if (&other == row || other.setting_name() != row->setting_name()) continue;
      const Setting* earlier = find_setting(flags, other.name());
      if (earlier != nullptr && earlier->value != setting.value) {
        refuse("{} and {} are the same setting; give one", earlier->quoted(), setting.quoted());
      }
    }
    flags.insert_or_assign(std::string(row->name()), std::move(setting));
  }
  return std::move(line.rest);
}

}  // namespace

Arguments take_leading_flags(const Arguments& arguments, Settings& flags) {
  const auto end = find_boolean_program(arguments);
  Arguments rest = store_flags(
      parse_flags({arguments.begin(), end}, find_abbreviated, Parse::leading_flags), flags);
  rest.insert(rest.end(), end, arguments.end());
  if (rest.empty() || rest.front().size() < 2 || !rest.front().starts_with('-')) return rest;
  if (rest.front() != "--") refuse_unmatched(flag_in(rest.front()));
  return {rest.begin() + 1, rest.end()};
}

bool is_also_training_setting(std::string_view name) {
  const SettingRow* row = find_row(launch_flags(), name);
  return row != nullptr &&
         (row->peer == SettingRow::Peer::train || name == "gradient_accumulation_steps");
}

Settings take_layout_flags(Settings& flags) {
  Settings taken;
  for (const SettingRow& row : launch_flags()) {
    if (row.peer == SettingRow::Peer::train) taken.insert(flags.extract(std::string(row.name())));
  }
  return taken;
}

Arguments take_launch_flags(const Arguments& arguments, Settings& flags) {
  const Settings layout = take_layout_flags(flags);
  const auto find = [](const std::string& flag) {
    const std::string name = long_name_in(flag);
    return name == "help" || is_also_training_setting(name) ? nullptr
                                                            : find_row(launch_flags(), name);
  };
  Arguments rest = store_flags(parse_flags(arguments, find), flags);
  for (const auto& [name, setting] : layout) {
    rest.insert(rest.begin(), fmt::format("--{}={}", name, setting.value));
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
    if (std::ranges::count(telltale, long_name_in(argument)) > 0) {
      found.push_back(flag_in(argument));
    }
  }
  return found;
}

}  // namespace xlaunch
