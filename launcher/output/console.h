#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "launcher/output/writer.h"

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

// Everything that the launcher writes while it supervises: its two streams, and log files.
class Console {
 public:
  struct Stream {
    Stream(int fd, std::string name);
    // Hands what the screen has gathered to the writer.
    void commit() { writer.write(destination, screen.take()); }

    Screen screen;
    Writer writer;
    std::shared_ptr<Destination> destination;
  };

  Console();

  Stream& output() { return output_ ? *output_ : errors_; }
  Stream& errors() { return errors_; }
  Writer& files() { return files_; }

  // "xlaunch: `text`" on standard error.
  void announce(std::string_view text);
  // Says, once, that a stream or file can no longer be written.
  void announce_errors();
  // Whether all has been written within `patience`.
  bool flush(Seconds patience);
  uint64_t written_bytes();

  // The rank that was first to print this traceback in the attempt, which may be `rank`.
  int first_to_print(std::string_view traceback, int rank);
  void forget_tracebacks() { tracebacks_.clear(); }

 private:
  Stream errors_;
  // Empty when both lead to one terminal or file, where their lines must not cut each other.
  std::optional<Stream> output_;
  Writer files_;
  std::map<size_t, int> tracebacks_;
};

}  // namespace xlaunch
