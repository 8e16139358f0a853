#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "env/base/message.h"
#include "launcher/options/options.h"
#include "launcher/os/loop.h"
#include "launcher/rendezvous/socket.h"

namespace xlaunch {

// A TCP stream that never blocks. Its handlers may destroy it, and are never called from `send`.
class Connection {
 public:
  struct Handlers {
    std::function<void(std::string_view)> on_data;
    Callback on_close;
  };

  Connection(Loop& loop, Descriptor socket, Handlers handlers);

  void send(Bytes bytes);
  // Closes our direction once all is sent.
  void finish();

  int fd() const { return socket_.fd(); }
  size_t backlog_bytes() const { return backlog_bytes_; }

 private:
  void read();
  void write();

  Watch socket_;
  Handlers handlers_;
  std::deque<Bytes> queue_;
  size_t sent_of_front_ = 0;
  size_t backlog_bytes_ = 0;
  bool finishing_ = false;
};

// One try to connect, over all the addresses of a name.
class Dialer {
 public:
  struct Outcome {
    // Empty on failure.
    Descriptor socket;
    std::string problem;
    // The machine answered that nothing listens there.
    bool refused = false;
  };
  // Called once, from the loop. It may destroy the dialer.
  using Handler = std::function<void(Outcome)>;

  Dialer(Loop& loop, const Endpoint& endpoint, Handler handler);

 private:
  void try_next();
  void check();
  void fail_address(int code);

  Loop& loop_;
  Handler handler_;
  std::vector<Address> addresses_;
  size_t next_ = 0;
  int error_ = 0;
  bool refused_ = false;
  std::optional<Watch> watch_;
  Timer timer_;
};

}  // namespace xlaunch
