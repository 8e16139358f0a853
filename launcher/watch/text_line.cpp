#include "launcher/watch/text_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "env/base/text.h"
#include "launcher/watch/wording.h"

namespace xlaunch {

// fmt pads and cuts by columns, and no text has more columns than bytes.
int width_of(std::string_view text) {
  const size_t padding = fmt::formatted_size("{:{}}", text, text.size()) - text.size();
  return static_cast<int>(text.size() - padding);
}

std::string_view cut_to(std::string_view text, int columns) {
  return text.substr(0, fmt::formatted_size("{:.{}}", text, std::max(columns, 0)));
}

std::vector<std::string> wrap(std::string_view text, int columns) {
  std::vector<std::string> lines;
  while (!(text = trim(text)).empty()) {
    std::string_view line = cut_to(text, std::max(columns, 2));
    if (line.size() < text.size() && text[line.size()] != ' ') {
      line = line.substr(0, line.rfind(' '));
    }
    lines.emplace_back(line);
    text.remove_prefix(line.size());
  }
  return lines;
}

TextLine& TextLine::add(std::string_view text, Style style) {
  pieces_.push_back({printable(text), style});
  return *this;
}

std::string TextLine::render(int columns, bool color) const {
  constexpr std::array codes{"", "1", "2", "32", "33", "1;31", "36"};
  std::string line;
  for (const auto& [text, style] : pieces_) {
    const std::string_view shown = cut_to(text, columns);
    columns -= width_of(shown);
    const bool is_styled = color && style != Style::plain && !trim(shown).empty();
    line += is_styled
                ? fmt::format("\x1b[{}m{}\x1b[0m", codes.at(static_cast<size_t>(style)), shown)
                : std::string(shown);
    if (shown.size() < text.size()) break;
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line;
}

}  // namespace xlaunch
