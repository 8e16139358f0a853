#include "launcher/output/screen.h"

namespace xlaunch {

void Screen::show(const Line& line) {
  const bool owns_cursor = open_ && open_source_ == line.source;
  // The newline after a bar that something else has already closed.
  if (!owns_cursor && line.redrawn && line.text.empty()) return;

  if (owns_cursor && line.continued) {
    bytes_ += line.text.substr(open_length_);
  } else {
    if (open_ && !owns_cursor) {
      // A bar will be drawn again, so on a terminal it gives way instead of piling up.
      bytes_ += is_terminal_ && open_is_bar_ ? "\r\033[K" : "\n";
    } else if (line.redrawn || owns_cursor) {
      bytes_ += '\r';
    }
    if (!(line.redrawn && line.text.empty())) bytes_ += line.prefix;
    bytes_ += line.text;
  }
  if (line.ends) bytes_ += '\n';
  open_ = !line.ends;
  open_source_ = line.source;
  open_length_ = line.text.size();
  open_is_bar_ = line.redrawn;
}

void Screen::show_raw(std::string_view bytes) {
  if (bytes.empty()) return;
  bytes_ += bytes;
  open_ = bytes.back() != '\n';
  open_source_ = this;
  open_is_bar_ = bytes.find('\r', bytes.rfind('\n') + 1) != std::string_view::npos;
}

}  // namespace xlaunch
