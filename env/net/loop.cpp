#include "env/net/loop.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <utility>

namespace xlaunch {

namespace asio = boost::asio;

Loop::Loop() : context_(std::make_unique<asio::io_context>(1)) {}
Loop::~Loop() = default;

void Loop::run() {
  context_->run();
  context_->restart();
}

void Loop::stop() {
  context_->stop();
}

struct Timer::State {
  explicit State(asio::io_context& context) : timer(context) {}

  asio::steady_timer timer;
  Callback callback;
  // Asio cannot take back a handler that is already queued.
  uint64_t generation = 0;
};

Timer::Timer(Loop& loop) : state_(std::make_shared<State>(loop.context())) {}
Timer::~Timer() = default;

void Timer::start(Seconds delay, Callback callback) {
  cancel();
  state_->callback = std::move(callback);
  auto fire = [weak = std::weak_ptr(state_), generation = state_->generation](auto... /*error*/) {
    const auto state = weak.lock();
    if (state && state->generation == generation) std::exchange(state->callback, nullptr)();
  };
  if (delay <= Seconds(0)) return asio::post(state_->timer.get_executor(), std::move(fire));
  state_->timer.expires_after(std::chrono::ceil<std::chrono::microseconds>(delay));
  state_->timer.async_wait(std::move(fire));
}

void Timer::cancel() {
  ++state_->generation;
  state_->callback = nullptr;
  state_->timer.cancel();
}

bool Timer::pending() const {
  return state_->callback != nullptr;
}

struct Watch::State : std::enable_shared_from_this<State> {
  State(asio::io_context& context, int fd) : stream(context, fd) { stream.non_blocking(true); }

  void wait(asio::posix::descriptor_base::wait_type type, Callback callback) {
    stream.async_wait(type,
                      [weak = weak_from_this(), callback = std::move(callback)](auto /*error*/) {
                        if (!weak.expired()) callback();
                      });
  }

  asio::posix::stream_descriptor stream;
};

Watch::Watch(Loop& loop, Descriptor descriptor)
    : state_(std::make_shared<State>(loop.context(), descriptor.release())) {}
Watch::~Watch() = default;

int Watch::fd() const {
  return state_->stream.native_handle();
}

void Watch::when_readable(Callback callback) {
  state_->wait(asio::posix::descriptor_base::wait_read, std::move(callback));
}

void Watch::when_writable(Callback callback) {
  state_->wait(asio::posix::descriptor_base::wait_write, std::move(callback));
}

}  // namespace xlaunch
