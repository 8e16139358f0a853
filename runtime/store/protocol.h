#pragma once

#include <cstddef>
#include <string_view>

// The store through which a job's workers find each other, in the messages of env/base/message.h.
// Each side proves that it holds the workers' key before anything else is said.
//
//   server: xlaunch-workers VERSION NONCE
//   client: hello NONCE PROOF
//   server: welcome PROOF | refused
//
// Then each request has one answer, `yes VALUE` or `no`:
//
//   set KEY VALUE | append KEY VALUE | erase KEY | count
//   get KEY MILLISECONDS       waits so long for the key
//   add KEY NUMBER             gives the sum
//   swap KEY EXPECTED DESIRED  as c10d's compareSet

namespace xlaunch {

inline constexpr std::string_view workers_greeting = "xlaunch-workers";
inline constexpr std::string_view workers_protocol = "1";
// A back end of the user's may pass tensors through the store.
inline constexpr size_t value_limit_bytes = size_t{1} << 30;

}  // namespace xlaunch
