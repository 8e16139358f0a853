#include "launcher/output/writer.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

namespace xlaunch {
namespace {

constexpr size_t full_bytes = size_t{512} << 10;
constexpr size_t drop_bytes = size_t{32} << 20;
// Small enough that a slow reader is seen to make progress.
constexpr size_t piece_bytes = size_t{16} << 10;

}  // namespace

struct Writer::State {
  struct Entry {
    std::shared_ptr<Destination> destination;
    std::string text;
  };

  void run() {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [this] { return closed || !queue.empty(); });
      if (queue.empty()) return;
      const Entry entry = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      const int code = put(*entry.destination, entry.text);
      lock.lock();
      if (code != 0) {
        error = fmt::format("cannot write to {}: {}; the job goes on without it",
                            entry.destination->name, std::strerror(code));
      }
      backlog_bytes -= entry.text.size();
      changed.notify_all();
    }
  }

  // Returns errno, or 0.
  int put(Destination& destination, std::string_view text) {
    const int fd = destination.descriptor.get();
    while (!text.empty() && !destination.broken) {
      // Other launchers may share the stream, and can cut in only between our writes.
      const size_t line_end = text.substr(0, piece_bytes).rfind('\n');
      const size_t size = line_end == std::string_view::npos ? piece_bytes : line_end + 1;
      const ssize_t count = ::write(fd, text.data(), std::min(size, text.size()));
      if (count >= 0) {
        text.remove_prefix(count);
        written_bytes += count;
      } else if (errno == EAGAIN || errno == EINTR) {
        pollfd request{.fd = fd, .events = POLLOUT};
        ::poll(&request, 1, -1);
      } else {
        destination.broken = true;
        return errno;
      }
    }
    return 0;
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Entry> queue;
  size_t backlog_bytes = 0;
  std::atomic<uint64_t> written_bytes = 0;
  std::string error;
  bool closed = false;
};

Writer::Writer() : state_(std::make_shared<State>()) {}

Writer::~Writer() {
  const std::scoped_lock lock(state_->mutex);
  state_->closed = true;
  state_->changed.notify_all();
}

void Writer::write(const std::shared_ptr<Destination>& destination, std::string_view text) {
  if (text.empty()) return;
  // Detached, because it may be stuck in write() when the launcher has to exit.
  if (!std::exchange(started_, true)) std::thread([state = state_] { state->run(); }).detach();
  const std::scoped_lock lock(state_->mutex);
  if (state_->backlog_bytes > drop_bytes) return;
  auto& queue = state_->queue;
  if (queue.empty() || queue.back().destination != destination) queue.push_back({destination});
  queue.back().text += text;
  state_->backlog_bytes += text.size();
  state_->changed.notify_all();
}

bool Writer::is_full() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->backlog_bytes > full_bytes;
}

bool Writer::flush(Seconds patience) const {
  std::unique_lock lock(state_->mutex);
  return state_->changed.wait_for(lock, patience, [this] { return state_->backlog_bytes == 0; });
}

uint64_t Writer::written_bytes() const {
  return state_->written_bytes;
}

std::string Writer::take_error() {
  const std::scoped_lock lock(state_->mutex);
  return std::exchange(state_->error, {});
}

}  // namespace xlaunch
