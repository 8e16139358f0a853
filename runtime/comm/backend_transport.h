#pragma once

#include <exception>
#include <memory>
#include <string_view>

#include "env/base/error.h"
#include "env/machine/gpus.h"
#include "runtime/comm/group.h"
#include "xlaunch/backend.h"

namespace xlaunch {

class DeviceWatch;

// A group's collectives on a c10d back end. A `watch` follows those that it only queues.
std::unique_ptr<Transport> transport_over(c10::intrusive_ptr<c10d::Backend> backend,
                                          DeviceWatch* watch = nullptr);

// Runs a call of c10d's, and throws its failure as a PeerError without the stack trace.
template <class Call>
auto blaming_peers(std::string_view action, Call call) {
  try {
    return call();
  } catch (const Refusal&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    if (says_gpu_is_full(text)) throw;
    throw PeerError(fmt::format("{} failed: {}", action, text.substr(0, text.find('\n'))));
  }
}

}  // namespace xlaunch
