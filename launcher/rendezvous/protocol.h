#pragma once

#include <cstddef>
#include <string_view>

// The protocol of the built-in store, in the messages of env/base/message.h.
//
//   server: xlaunch-store VERSION NONCE
//   client: hello NONCE PROOF JOB NAME
//   server: welcome PROOF | refused REASON
//   client: watch PREFIX | put KEY VALUE | claim KEY VALUE | put_lasting KEY VALUE KEY | ping
//   server: set KEY VALUE | gone KEY | synced PREFIX | pong

namespace xlaunch {

inline constexpr std::string_view store_greeting = "xlaunch-store";
inline constexpr std::string_view store_protocol = "1";
inline constexpr size_t record_limit_bytes = size_t{64} << 10;
inline constexpr size_t job_limit_bytes = size_t{8} << 20;

}  // namespace xlaunch
