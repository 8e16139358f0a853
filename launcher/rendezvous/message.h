#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/rendezvous/connection.h"

// The wire format of the built-in store. A message is a verb and its arguments. Each field is
// preceded by its length, and the message by its own, in four bytes, most significant first.
//
//   server: xlaunch-store VERSION NONCE
//   client: hello NONCE PROOF JOB NAME
//   server: welcome PROOF | refused REASON
//   client: watch PREFIX | put KEY VALUE | claim KEY VALUE | put_lasting KEY VALUE KEY | ping
//   server: set KEY VALUE | gone KEY | synced PREFIX | pong

namespace xlaunch {

using Message = std::vector<std::string>;

inline constexpr std::string_view store_greeting = "xlaunch-store";
inline constexpr std::string_view store_protocol = "1";
inline constexpr size_t handshake_limit_bytes = 1024;
inline constexpr size_t record_limit_bytes = size_t{64} << 10;
inline constexpr size_t job_limit_bytes = size_t{8} << 20;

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

}  // namespace xlaunch
