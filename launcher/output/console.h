#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "launcher/output/screen.h"
#include "launcher/output/writer.h"

namespace xlaunch {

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
