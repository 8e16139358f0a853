#pragma once

#include <cstdlib>
#include <memory>
#include <string_view>

#include "env/base/file.h"

namespace xlaunch {

// A large file that is written once from start to end. It bypasses the page cache where the file
// system allows, because filling the cache costs training CPU time and memory, and leaves all the
// waiting to a final sync that looks like a hang.
class BulkFile {
 public:
  explicit BulkFile(const fs::path& path);

  void append(std::string_view bytes);
  // Returns when the file is durable.
  void finish();

 private:
  void flush();
  void set_direct(bool is_direct);

  File file_;
  std::unique_ptr<char, decltype(&std::free)> block_;
  size_t filled_ = 0;
  int64_t offset_ = 0;
  bool is_direct_ = false;
};

}  // namespace xlaunch
