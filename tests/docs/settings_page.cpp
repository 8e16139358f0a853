// Prints docs/settings.md from the tables that the commands themselves read.

#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "launcher/options/flag_table.h"
#include "runtime/job/settings/table/foreign_settings.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {
namespace {

// Text for a table's cell. Backticks keep their meaning, and nothing else is markup.
std::string cell(std::string_view text) {
  std::string escaped;
  bool is_code = false;
  for (const char c : text) {
    if (c == '`') is_code = !is_code;
    if (c == '|' || (!is_code && (c == '<' || c == '$' || c == '*'))) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string code(std::string_view text) {
  return text.empty() ? "" : cell(fmt::format("`{}`", text));
}

// Choices go apart, so that a long list of them can wrap.
std::string values(std::string_view placeholder) {
  const size_t bar = placeholder.find('|');
  if (bar == std::string_view::npos) return code(placeholder);
  return code(placeholder.substr(0, bar)) + ", " + values(placeholder.substr(bar + 1));
}

// Names that share a reason, in their table's order.
class Reasons {
 public:
  void add(std::string_view reason, std::string name) {
    auto row = std::ranges::find(rows_, reason, &Row::reason);
    if (row == rows_.end()) row = rows_.insert(row, {reason, {}});
    row->names.push_back(std::move(name));
  }

  void print(std::string_view names_title, std::string_view reason_title) const {
    fmt::print("\n| {} | {} |\n|-|-|\n", names_title, reason_title);
    for (const Row& row : rows_) {
      fmt::print("| {} | {} |\n", fmt::join(row.names, ", "), cell(row.reason));
    }
  }

 private:
  struct Row {
    std::string_view reason;
    std::vector<std::string> names;
  };
  std::vector<Row> rows_;
};

void print_training() {
  fmt::print(
      "\n## Training\n\nEach is a flag of `train`, `plan`, `preview` and `fetch`, and a key of a "
      "[recipe](training.md#recipes).\nOlder names, and other tools', follow the first.\n");
  for (const SettingGroup& group : training_rows()) {
    fmt::print("\n### {}\n\n| Setting | Takes | Default | Meaning |\n|-|-|-|-|\n", group.title);
    for (const SettingRow& row : group.settings) {
      const std::string& takes = row.field.placeholder;
      fmt::print("| `{}` | {} | {} | {} |\n", fmt::join(row.names, "`, `"),
                 takes.empty() ? "A switch" : values(takes), code(row.fallback), cell(row.help));
    }
  }
}

void print_foreign() {
  Reasons idle;
  Reasons refused;
  for (const std::string& name : foreign_setting_names()) {
    const ForeignSetting setting = find_foreign_setting(name).value();
    if (!setting.changes_result) {
      idle.add(setting.reason, code(name));
    } else if (setting.neutral_values.empty()) {
      refused.add(setting.reason, code(name));
    } else {
      refused.add(setting.reason,
                  fmt::format("{} (but for {})", code(name), values(setting.neutral_values)));
    }
  }
  fmt::print(
      "\n## Other settings of the Trainer, TRL and PEFT\n\nThese are taken, with a notice unless "
      "they ask for what happens anyway.\n");
  idle.print("Without effect", "Because");
  fmt::print("\nThese would change the result.\n");
  refused.print("Refused", "Because");
}

std::string_view origin(SettingRow::Peer peer) {
  switch (peer) {
    case SettingRow::Peer::torchrun: return "torchrun";
    case SettingRow::Peer::accelerate: return "accelerate";
    case SettingRow::Peer::both: return "both";
    case SettingRow::Peer::train:
    case SettingRow::Peer::none: break;
  }
  return "";
}

void print_launch() {
  fmt::print(
      "\n## Launching\n\nThese stand before a program, and on either side of `train`, `plan` and "
      "`test`. accelerate's flags for\nFSDP, DeepSpeed and the like are "
      "[taken too](from-accelerate.md#flags).\n\n| Flag | From | Meaning |\n|-|-|-|\n");
  Reasons refused;
  for (const SettingRow& flag : launch_flags()) {
    const std::string name = fmt::format("--{}", flag.name());
    if (!flag.refusal.empty()) refused.add(flag.refusal, code(name));
    if (flag.help.empty() && flag.same_as.empty()) continue;
    fmt::print(
        "| {}{} | {} | {} |\n", flag.letter != 0 ? fmt::format("`-{}`, ", flag.letter) : "",
        code(flag.field.placeholder.empty() ? name
                                            : fmt::format("{} {}", name, flag.field.placeholder)),
        origin(flag.peer),
        flag.same_as.empty() ? cell(flag.help) : fmt::format("`--{}`", flag.same_as));
  }
  refused.print("Refused", "Because");
}

}  // namespace
}  // namespace xlaunch

int main() {
  fmt::print("<!-- Written by scripts/settings-page from the tables in the source. -->\n");
  fmt::print("# Settings\n");
  xlaunch::print_training();
  xlaunch::print_foreign();
  xlaunch::print_launch();
}
