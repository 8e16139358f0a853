#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace xlaunch {

// Merges the lines of several sources into one stream, such that none is cut by another.
class Screen {
 public:
  struct Line {
    const void* source = nullptr;
    std::string_view prefix;
    // All of the line so far, without its newline.
    std::string_view text;
    // It follows a carriage return, as the states of a progress bar do.
    bool redrawn = false;
    // An earlier call has shown its beginning.
    bool continued = false;
    bool ends = true;
  };

  explicit Screen(bool is_terminal) : is_terminal_(is_terminal) {}

  void show(const Line& line);
  // For a job's only worker, whose bytes need no order.
  void show_raw(std::string_view bytes);

  bool is_terminal() const { return is_terminal_; }
  // What has to be written since the last call.
  std::string take() { return std::exchange(bytes_, {}); }

 private:
  bool is_terminal_;
  std::string bytes_;
  // The cursor stands after an unfinished line.
  bool open_ = false;
  const void* open_source_ = nullptr;
  size_t open_length_ = 0;
  bool open_is_bar_ = false;
};

}  // namespace xlaunch
