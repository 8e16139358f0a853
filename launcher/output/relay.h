#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "env/net/loop.h"
#include "launcher/output/console.h"

namespace xlaunch {

// Where one of a worker's streams goes.
struct Route {
  int rank = 0;
  // Null: not shown.
  Console::Stream* stream = nullptr;
  std::string prefix;
  // Shown byte for byte rather than line by line.
  bool raw = false;
  bool folds_tracebacks = false;
  std::shared_ptr<Destination> log;
  // Lines that hold one of the patterns are copied there.
  std::shared_ptr<Destination> filtered_log;
  std::vector<std::string> patterns;
};

// Reads a worker's pipe. While a destination is full it does not, and the worker waits as it would
// on that destination itself.
class Relay {
 public:
  Relay(Loop& loop, Console& console, Descriptor pipe, Route route);

  // Takes what the pipe holds now, however full the destinations are.
  void drain();
  // Drains, and ends any unfinished line.
  void close();

  // The last few kilobytes.
  const std::string& tail() const { return tail_; }
  uint64_t received_bytes() const { return received_bytes_; }
  bool is_held_back() const { return retry_.pending(); }

 private:
  void pump(Seconds retry_delay);
  // False when there is nothing more for now.
  bool read_once();
  void finish();
  void split(std::string_view bytes);
  void end_line();
  void show_line(bool ends);
  bool hold_traceback();
  void release_traceback();
  void settle();
  void commit();
  std::string_view prefix_for(std::string_view text) const;

  Console& console_;
  Route route_;
  // What PyTorch puts before the lines of a traceback.
  std::string torch_prefix_;
  std::optional<Watch> pipe_;
  Timer retry_;
  Timer settle_;

  std::string line_;
  bool redrawn_ = false;
  bool shown_ = false;
  std::string traceback_;
  std::string tail_;
  uint64_t received_bytes_ = 0;
};

}  // namespace xlaunch
