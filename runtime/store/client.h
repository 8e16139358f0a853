#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>

#include "env/base/message.h"
#include "env/net/connection.h"

namespace xlaunch {

// The workers' store does not answer, which is its host's fault rather than this rank's.
class StoreLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Connects again and again, until the store accepts and `is_usable` likes the connection.
std::unique_ptr<BlockingConnection> await_store(
    const std::string& host, int port, std::chrono::milliseconds timeout,
    const std::function<bool(BlockingConnection&)>& is_usable = {});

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
  bool shake_hands(BlockingConnection& connection);
  std::optional<Message> receive(BlockingConnection& connection, size_t limit_bytes,
                                 Seconds timeout);

  Options options_;
  std::mutex turn_;
  std::unique_ptr<BlockingConnection> connection_;
  Decoder decoder_;
};

}  // namespace xlaunch
