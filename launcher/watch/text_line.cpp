#include "launcher/watch/text_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "env/base/text.h"
#include "launcher/watch/wording.h"

namespace xlaunch {

namespace {

std::string_view first_character(std::string_view text) {
  return text.substr(0, std::max(std::countl_one(static_cast<unsigned char>(text.front())), 1));
}

// fmt knows which characters take two columns, and pads those no further.
int columns_of(std::string_view character) {
  return character.size() > 2 && fmt::formatted_size("{:2}", character) == character.size() ? 2 : 1;
}

}  // namespace

int width_of(std::string_view text) {
  int width = 0;
  for (; !text.empty(); text.remove_prefix(first_character(text).size())) {
    width += columns_of(first_character(text));
  }
  return width;
}

std::string_view cut_to(std::string_view text, int columns) {
  size_t end = 0;
  while (end < text.size()) {
    const std::string_view character = first_character(text.substr(end));
    columns -= columns_of(character);
    if (columns < 0) break;
    end += character.size();
  }
  return text.substr(0, end);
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
