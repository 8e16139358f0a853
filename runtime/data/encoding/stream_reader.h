#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "env/base/file.h"
#include "runtime/data/encoding/cache.h"
#include "runtime/data/examples/examples.h"

// A stream is a row of blocks, each a file of examples, which `xlaunch-prepare stream FOLDER PLACE`
// makes one ahead of their use. For each it writes FOLDER/block and prints a line with the place
// where the block began. It begins the next once it reads a byte.
namespace xlaunch {

inline constexpr const char* stream_block_file = "block";

// Gives the examples of the job that the environment describes.
class StreamReader {
 public:
  // `place` is empty, or what place() gave. `on_wait` is called while a block is not ready.
  StreamReader(const std::string& place, std::function<void()> on_wait);
  StreamReader(const StreamReader&) = delete;
  StreamReader& operator=(const StreamReader&) = delete;
  ~StreamReader();

  Example next();
  // Of the next example. Checkpoints hold this text.
  std::string place() const;

 private:
  void open_next_block();
  std::string read_line();

  std::function<void()> on_wait_;
  CacheScratch scratch_;
  Descriptor socket_;
  pid_t maker_ = 0;
  std::string block_place_;
  std::optional<Examples> block_;
  int64_t used_ = 0;
};

}  // namespace xlaunch
