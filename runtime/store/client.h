#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>

#include "env/base/file.h"
#include "env/base/message.h"

namespace xlaunch {

// One connection to the workers' store. Threads may share it, and then take turns.
class WorkerStoreClient {
 public:
  struct Options {
    std::string host;
    int port = 0;
    std::string key;
    // For the store to come up, and for each answer beyond the wait that a request asks for.
    std::chrono::milliseconds timeout{};
  };

  // Connects only when it is first used.
  explicit WorkerStoreClient(Options options) : options_(std::move(options)) {}

  // The value in the answer to a request of protocol.h; empty for `no`. Throws StoreLost, and
  // refuses a store that holds another key.
  std::optional<std::string> ask(const Message& request, std::chrono::milliseconds wait = {});

  // This machine's address on the way to the store.
  std::string local_address();
  const Options& options() const { return options_; }

 private:
  void connect();
  bool shake_hands(const Descriptor& socket);
  std::optional<Message> receive(const Descriptor& socket, size_t limit_bytes,
                                 std::chrono::milliseconds timeout);

  Options options_;
  std::mutex turn_;
  Descriptor socket_;
  Decoder decoder_;
};

}  // namespace xlaunch
