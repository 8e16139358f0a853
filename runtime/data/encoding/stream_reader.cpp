#include "runtime/data/encoding/stream_reader.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "env/base/error.h"
#include "env/process/socket_pair.h"
#include "env/process/spawn.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

// A place is the number of examples that were used of a block, a space, and the block's place.
StreamReader::StreamReader(const std::string& place, std::function<void()> on_wait)
    : on_wait_(std::move(on_wait)) {
  if (const size_t space = place.find(' '); space != std::string::npos) {
    used_ = parse_integer(place.substr(0, space)).value();
    block_place_ = place.substr(space + 1);
  }
  auto [ours, theirs] = socket_pair();
  socket_ = std::move(ours);
  // In a session of its own, it misses the signals that ask the job to stop.
  maker_ = spawn(
      {.argv = {sibling_executable("xlaunch-prepare"), "stream", scratch_.path(), block_place_},
       .environment = current_environment(),
       .input = theirs.get(),
       .output = theirs.get(),
       .own_session = true});
}

StreamReader::~StreamReader() {
  if (maker_ == 0) return;
  ::kill(-maker_, SIGKILL);
  wait_for_exit(maker_);
}

Example StreamReader::next() {
  while (!block_ || used_ >= block_->size()) open_next_block();
  const auto ids = block_->input_ids(used_);
  const auto labels = block_->labels(used_++);
  return {{ids.begin(), ids.end()}, {labels.begin(), labels.end()}};
}

std::string StreamReader::place() const {
  return fmt::format("{} {}", used_, block_place_);
}

void StreamReader::open_next_block() {
  block_place_ = read_line();
  if (block_) used_ = 0;
  block_.emplace(scratch_.path() / stream_block_file);
  fs::remove(scratch_.path() / stream_block_file);
  // If the maker has ended, the next line says so.
  ::send(socket_.get(), "\n", 1, MSG_NOSIGNAL);
}

std::string StreamReader::read_line() {
  std::string line;
  while (!line.ends_with('\n')) {
    on_wait_();
    pollfd ready{.fd = socket_.get(), .events = POLLIN};
    if (::poll(&ready, 1, 500) <= 0) continue;
    std::array<char, 4096> bytes{};
    const ssize_t count = ::read(socket_.get(), bytes.data(), bytes.size());
    if (count > 0) {
      line.append(bytes.data(), count);
    } else if (count == 0 || errno != EINTR) {
      const int status = wait_for_exit(std::exchange(maker_, 0)).status();
      if (status != refusal_status) fail("the stream of data broke off with status {}", status);
      refuse("the stream of data cannot go on, for the cause above; mend that, and resume");
    }
  }
  line.pop_back();
  return line;
}

}  // namespace xlaunch
