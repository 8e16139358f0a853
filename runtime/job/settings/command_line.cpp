#include "runtime/job/settings/command_line.h"

#include <fmt/ranges.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cctype>
#include <set>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {
namespace {

// CLI11 interprets some values: it splits "[a,b]", shortens "[[aa]]", and takes the next word after
// "--flag=". So every value gets a mark in front, made of the one byte that no argument can hold.
// The mark also tells a word of its own from a value that is joined to its flag.
constexpr std::string_view own_word_mark{"\0", 1};
constexpr std::string_view joined_mark{"\0\0", 2};

std::string marked(std::string word) {
  if (!word.starts_with('-')) return word.insert(0, own_word_mark);
  if (const size_t equals = word.find('='); equals != std::string::npos) {
    word.insert(equals + 1, joined_mark);
  }
  return word;
}

std::string unmarked(std::string word) {
  std::erase(word, '\0');
  return word;
}

// Whether CLI11 can hold `flag` as one option's name.
bool is_well_formed(const std::string& flag) {
  const size_t start = flag.starts_with("--") ? 2 : 1;
  return flag.size() > start && flag[start] != '-' &&
         std::ranges::all_of(flag, [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
         });
}

// Whether `word` is the value of a flag that may also stand alone.
bool can_be_value(const Field& field, const std::string& word) {
  const bool is_toggle = field.kind == Field::Kind::toggle;
  // CLI11 offers negative numbers too, and words such as "-" and "---x".
  if (word.starts_with('-')) return !is_toggle && !word.starts_with("--");
  if (!word.starts_with(own_word_mark) || word.starts_with(joined_mark)) return true;
  const std::string plain = to_lower(unmarked(word));
  return is_toggle ? plain == "true" || plain == "false" : !looks_like_recipe(plain);
}

[[noreturn]] void refuse_missing_value(const std::string& flag, const Field& field) {
  if (!field.expected.empty()) refuse("{} needs a value; use {}", flag, field.expected);
  refuse("{0} needs a value; write {0} {1}", flag, field.placeholder);
}

// `words` are what CLI11 has collected for one use of the flag: an empty text if it stood alone.
Setting read_flag(const std::string& flag, const SettingRow& row, CLI::results_t words) {
  if (!row.refusal.empty()) refuse("{} cannot be honoured: {}", flag, row.refusal);
  std::string& first = words.front();
  if (first.empty() || first.starts_with("--")) {
    if (row.field.needs_value()) refuse_missing_value(flag, row.field);
    return {"true", flag};
  }
  if (first.starts_with(joined_mark) && words.size() > 1) {
    refuse("unexpected argument {:?} after {}=VALUE; write {} without the = to give several values",
           unmarked(words[1]), flag, flag);
  }
  // CLI11 leaves the sign of "-t=3" in the value.
  if (first.starts_with('=')) first.erase(0, 1);
  Setting setting{unmarked(fmt::to_string(fmt::join(words, " "))), flag};
  if (row.field.kind == Field::Kind::toggle) setting.value = setting.to_bool() ? "true" : "false";
  return setting;
}

void add_flag(CLI::App& app, const std::string& flag, const SettingRow& row, CommandLine& line) {
  const CLI::callback_t keep = [flag, &row, &line](const CLI::results_t& words) {
    line.flags.push_back({&row, read_flag(flag, row, words)});
    return true;
  };
  CLI::Option* added = app.add_option(flag, keep)->trigger_on_parse();
  if (row.field.kind == Field::Kind::list) {
    added->expected(0, -1)->allow_extra_args();
  } else if (row.field.needs_value()) {
    return;
  } else {
    added->expected(0, 1);
  }
  added->check([&row](const std::string& word) -> std::string {
    return can_be_value(row.field, word) ? "" : "takes no such value";
  });
}

}  // namespace

CommandLine parse_flags(const Arguments& arguments, const FindRow& find, Parse extent) {
  CommandLine line;
  CLI::App app;
  app.set_help_flag();
  app.allow_extras()->validate_optional_arguments();
  app.prefix_command(extent == Parse::leading_flags);
  // CLI11 keeps the names of options that a config file may set apart without their dashes, so it
  // would refuse "-t" beside the abbreviation "--t".
  app.option_defaults()->configurable(false);

  // CLI11 compares each new option with all earlier ones, which takes milliseconds for a whole
  // table. So it gets only the flags that occur, each under the spelling that was written.
  const auto divider = std::ranges::find(arguments, "--");
  std::set<std::string> seen;
  Arguments words;
  for (auto word = arguments.begin(); word != divider; ++word) {
    words.push_back(marked(*word));
    const std::string flag = flag_in(*word);
    if (!word->starts_with('-') || !is_well_formed(flag) || !seen.insert(flag).second) continue;
    if (const SettingRow* row = find(flag)) add_flag(app, flag, *row, line);
  }

  try {
    app.parse(Arguments(words.rbegin(), words.rend()));
  } catch (const CLI::ArgumentMismatch&) {
    refuse_missing_value(words.back(), find(words.back())->field);
  } catch (const CLI::ParseError& error) {
    refuse("{}; see --help", error.what());
  }
  for (std::string& word : app.remaining()) line.rest.push_back(unmarked(std::move(word)));
  line.rest.insert(line.rest.end(), divider, arguments.end());
  return line;
}

CommandLine parse_flags(const Arguments& arguments, std::span<const SettingRow> rows) {
  return parse_flags(arguments,
                     [&](const std::string& flag) { return find_row(rows, long_name_in(flag)); });
}

std::string flag_in(std::string_view word) {
  return std::string(word.substr(0, word.starts_with("--") ? word.find('=') : 2));
}

std::string long_name_in(std::string_view word) {
  return word.starts_with("--") ? with_underscores(flag_in(word).substr(2)) : "";
}

bool looks_like_recipe(std::string_view word) {
  const std::string name = to_lower(word);
  return name.ends_with(".yaml") || name.ends_with(".yml");
}

std::string describe_flags(std::string_view title, std::span<const SettingRow> rows) {
  CLI::App app;
  app.set_help_flag();
  for (const SettingRow& row : rows) {
    if (row.help.empty() && row.same_as.empty()) continue;
    const std::string letter = row.letter != 0 ? fmt::format("-{},", row.letter) : "";
    std::string help =
        row.same_as.empty() ? std::string(row.help) : fmt::format("--{}", row.same_as);
    if (!row.fallback.empty()) help += fmt::format(" (default {})", row.fallback);
    app.add_option(fmt::format("{}--{}", letter, fmt::join(row.names, ",--")))
        ->description(help)
        ->type_name(row.field.placeholder)
        ->group(std::string(title));
  }
  // A hundred columns: 6 for "  -m, ", 34 for the long names, and 60 for the text.
  CLI::Formatter formatter;
  formatter.column_width(40);
  formatter.long_option_alignment_ratio(0.16F);
  formatter.right_column_width(60);
  return formatter.make_groups(&app, CLI::AppFormatMode::Normal);
}

}  // namespace xlaunch
