#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "env/base/file.h"

namespace xlaunch {

// Whether a file that starts so is compressed in a way that ByteStream undoes.
bool is_compressed(std::string_view start);

// A file's bytes, unpacked if its first bytes say that it is compressed with gzip, zstd, bzip2 or
// LZ4. Compressed files that were joined with cat are read to the end.
class ByteStream {
 public:
  explicit ByteStream(const fs::path& path);
  ~ByteStream();

  const fs::path& path() const { return file_.path(); }
  // Of the file as it is stored.
  double fraction_read() const;

  // The next bytes. Every block but the last is as long, and an empty one is the end. Refuses
  // compressed data that is damaged or cut short.
  std::string next_block();

  class Codec;

 private:
  // False at the end of the file.
  bool has_stored_bytes();

  File file_;
  int64_t size_;
  int64_t offset_ = 0;
  std::string stored_;
  std::string_view unread_;  // of `stored_`
  std::unique_ptr<Codec> codec_;
  bool is_within_frame_ = false;
};

// Whether two files hold the same bytes once unpacked.
bool have_same_content(const fs::path& first, const fs::path& second);

}  // namespace xlaunch
