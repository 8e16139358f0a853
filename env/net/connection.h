#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "env/base/message.h"
#include "env/net/loop.h"

namespace xlaunch {

// A TCP stream that never blocks. Its handlers are called from the loop, never from its methods,
// and may destroy it.
class Connection {
 public:
  struct Target {
    std::string host;
    uint16_t port = 0;
    // For each of the host's addresses to answer.
    Seconds patience{3};
  };
  struct Loss {
    std::string problem;
    // The machine answered that nothing listens there.
    bool refused = false;
  };
  struct Handlers {
    // Optional, and only for a connection that we make.
    Callback on_open;
    std::function<void(std::string_view)> on_data;
    // The last call, whether or not the connection was ever open.
    std::function<void(const Loss&)> on_loss;
  };

  // Tries each of the target's addresses once. What is sent meanwhile waits.
  Connection(Loop& loop, const Target& target, Handlers handlers);
  Connection(Connection&&) = default;

  // Begins to read from a connection that a Listener has accepted.
  void start(Handlers handlers);
  void send(Bytes bytes);
  // Closes our direction once all is sent.
  void finish();
  // Closes both directions at once. The loop then reports the loss.
  void hang_up();

  size_t backlog_bytes() const;
  // In numbers. Empty until the connection has opened.
  const std::string& local_address() const;
  const std::string& peer_address() const;

 private:
  friend class Listener;
  struct State;
  explicit Connection(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// Accepts connections on a listening socket.
class Listener {
 public:
  struct Handlers {
    std::function<void(Connection)> on_accept;
    // Somebody is calling, but this process has no descriptor left. It tries again shortly.
    Callback on_exhausted;
  };

  Listener(Loop& loop, Descriptor socket, Handlers handlers);
  Listener(Listener&&) = default;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// A Connection with a loop of its own, for a caller that has nothing to do but wait.
class BlockingConnection {
 public:
  explicit BlockingConnection(const Connection::Target& target);

  bool is_open() const { return is_open_; }
  // What the kernel does not take at once is sent during `receive`.
  void send(Bytes bytes) { connection_.send(std::move(bytes)); }
  void finish() { connection_.finish(); }
  // The next bytes. Empty, now and from then on, if the connection ends or `timeout` passes first.
  std::string receive(Seconds timeout);

  const std::string& local_address() const { return connection_.local_address(); }

 private:
  void resume(bool is_open);

  Loop loop_;
  Timer timer_{loop_};
  Connection connection_;
  std::string received_;
  bool is_open_ = false;
};

}  // namespace xlaunch
