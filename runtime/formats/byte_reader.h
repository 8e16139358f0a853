#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>

namespace xlaunch {

// Bytes that are not what their format says. The message is the cause alone, without the file.
struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Takes little-endian fields from the front of some bytes. Throws Malformed at their end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t bytes) {
    if (bytes > rest_.size()) throw Malformed("it ends too early");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  ByteReader& skip(uint64_t bytes) {
    take(bytes);
    return *this;
  }

  // An unsigned number of at most 8 bytes.
  uint64_t number(uint64_t bytes) {
    uint64_t value = 0;
    const std::string_view digits = take(bytes);
    for (size_t i = digits.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(digits[i]);
    return value;
  }

  // Without its line break.
  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

 private:
  std::string_view rest_;
};

}  // namespace xlaunch
