#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launcher/watch/top_view.h"

namespace xlaunch {

enum class Style { plain, bold, faint, good, warning, bad, accent };

// A line for a terminal. Whatever is added is made printable, and the line is cut to fit.
class TextLine {
 public:
  TextLine& add(std::string_view text, Style style = Style::plain);
  std::string render(int columns, bool color) const;

 private:
  struct Piece {
    std::string text;
    Style style;
  };

  std::vector<Piece> pieces_;
};

// Both take printable text, and count a terminal's columns.
int width_of(std::string_view text);
std::string_view cut_to(std::string_view text, int columns);
// Breaks at spaces where it can.
std::vector<std::string> wrap(std::string_view text, int columns);

// A heading and a line for each rank, in at most the display's rows. For a live run the figures are
// those of the last second or update, and otherwise of the whole last attempt.
std::vector<TextLine> draw_ranks(const Run& run, bool is_live, const Display& display);

}  // namespace xlaunch
