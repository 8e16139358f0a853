#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "env/base/file.h"
#include "env/base/seconds.h"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming)
}

namespace xlaunch {

using Callback = std::function<void()>;

// An event loop for one thread. No callback runs after its Timer or Watch has been destroyed, and a
// callback may destroy either.
class Loop {
 public:
  Loop();
  ~Loop();

  // Returns once it is stopped or has nothing to wait for, and may then be called again.
  void run();
  // Any thread may call this.
  void stop();

  boost::asio::io_context& context() { return *context_; }

 private:
  std::unique_ptr<boost::asio::io_context> context_;
};

class Timer {
 public:
  explicit Timer(Loop& loop);
  ~Timer();

  // Calls back once, in place of any earlier callback. With no delay, in the loop's next turn.
  void start(Seconds delay, Callback callback);
  void cancel();
  bool pending() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Owns a descriptor, which it makes non-blocking. Each request is answered once.
class Watch {
 public:
  Watch(Loop& loop, Descriptor descriptor);
  ~Watch();

  int fd() const;
  void when_readable(Callback callback);
  void when_writable(Callback callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

inline auto steady_now() {
  return std::chrono::time_point_cast<Seconds>(std::chrono::steady_clock::now());
}

}  // namespace xlaunch
