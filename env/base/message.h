#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the launchers' store and the workers' store send. A message is a verb and its arguments.
// Each field is preceded by its length, and the message by its own, in four bytes, most significant
// first.

namespace xlaunch {

using Message = std::vector<std::string>;
// Shared, because one change goes to thousands of nodes.
using Bytes = std::shared_ptr<const std::string>;

// The most that a connection may send before it has proved itself.
inline constexpr size_t handshake_limit_bytes = 1024;

Bytes encode(const Message& message);

class Decoder {
 public:
  void feed(std::string_view bytes);
  // Empty until a whole message has come, and for good once the stream is broken.
  std::optional<Message> next(size_t limit_bytes);
  // A message was malformed, or announced more than the limit.
  bool is_broken() const { return broken_; }

 private:
  std::string buffer_;
  size_t used_ = 0;
  bool broken_ = false;
};

// HMAC-SHA256 of `message` under the job's token, in hexadecimal.
std::string sign(std::string_view token, const Message& message);
// Takes the same time wherever the two differ.
bool is_same_signature(std::string_view a, std::string_view b);

// For a value that others can get at: without the token they can neither read it, change it, nor
// move it to another `place`.
std::string seal(std::string_view token, const std::string& place, const std::string& value);
// Empty unless `sealed` was made with this token for this place.
std::optional<std::string> unseal(std::string_view token, const std::string& place,
                                  std::string_view sealed);

}  // namespace xlaunch
