#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "env/base/file.h"
#include "env/base/seconds.h"

namespace xlaunch {

// A stream or file that a Writer writes to.
struct Destination {
  std::string name;
  Descriptor descriptor;
  // Set, and read, by the writer's thread.
  bool broken = false;
};

// Writes from a thread of its own, so that a stalled terminal, pipe or file system cannot hold up
// supervision. The standard streams are shared with other processes, and so must stay blocking.
class Writer {
 public:
  Writer();
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  void write(const std::shared_ptr<Destination>& destination, std::string_view text);
  // Callers should hold text back while the queue is full. If it grows far beyond, text is dropped.
  bool is_full() const;
  // Whether all has been written within `patience`.
  bool flush(Seconds patience) const;
  uint64_t written_bytes() const;
  // What has gone wrong since the last call, if anything. A broken destination takes no more text.
  std::string take_error();

 private:
  struct State;
  std::shared_ptr<State> state_;
  bool started_ = false;
};

}  // namespace xlaunch
