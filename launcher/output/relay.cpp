#include "launcher/output/relay.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace xlaunch {
namespace {

constexpr size_t block_bytes = size_t{64} << 10;
// The most that a pipe can be made to hold, unless root raises it.
constexpr size_t pipe_bytes = size_t{1} << 20;
constexpr size_t longest_line_bytes = size_t{1} << 20;
constexpr size_t longest_traceback_bytes = size_t{64} << 10;
constexpr size_t tail_bytes = size_t{16} << 10;
constexpr Seconds first_retry{0.001};
constexpr Seconds last_retry{0.1};
// Python writes a line and its newline apart, and a traceback piece by piece.
constexpr Seconds prompt_delay{0.1};
constexpr Seconds traceback_delay{1};

}  // namespace

Relay::Relay(Loop& loop, Console& console, Descriptor pipe, Route route)
    : console_(console),
      route_(std::move(route)),
      torch_prefix_(fmt::format("[rank{}]: ", route_.rank)),
      pipe_(std::in_place, loop, std::move(pipe)),
      retry_(loop),
      settle_(loop) {
  pipe_->when_readable([this] { pump(first_retry); });
}

void Relay::pump(Seconds retry_delay) {
  if ((route_.stream != nullptr && route_.stream->writer.is_full()) ||
      ((route_.log || route_.filtered_log) && console_.files().is_full())) {
    return retry_.start(retry_delay, [=, this] { pump(std::min(2 * retry_delay, last_retry)); });
  }
  read_once();
  if (pipe_) pipe_->when_readable([this] { pump(first_retry); });
}

void Relay::drain() {
  const uint64_t limit = received_bytes_ + pipe_bytes;
  while (received_bytes_ < limit && read_once()) {
  }
}

void Relay::close() {
  drain();
  finish();
}

void Relay::finish() {
  pipe_.reset();
  retry_.cancel();
  settle_.cancel();
  if (!line_.empty()) end_line();
  release_traceback();
  commit();
}

bool Relay::read_once() {
  if (!pipe_) return false;
  static std::array<char, block_bytes> block;
  const ssize_t count = ::read(pipe_->fd(), block.data(), block.size());
  if (count == 0) finish();
  if (count <= 0) return false;

  const std::string_view bytes(block.data(), count);
  received_bytes_ += bytes.size();
  tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), tail_bytes));
  if (tail_.size() > 2 * tail_bytes) tail_.erase(0, tail_.size() - tail_bytes);
  if (route_.log) console_.files().write(route_.log, bytes);
  if (route_.stream != nullptr && route_.raw) {
    route_.stream->screen.show_raw(bytes);
  } else if (route_.stream != nullptr || route_.filtered_log) {
    split(bytes);
  }
  commit();
  return true;
}

void Relay::split(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t newline = std::min(bytes.find('\n'), bytes.size());
    std::string_view text = bytes.substr(0, newline);
    const bool ends = newline < bytes.size();
    bytes.remove_prefix(std::min(newline + 1, bytes.size()));

    // A carriage return right before the newline is part of the line's end.
    for (size_t back = 0;
         (back = text.find('\r')) < text.size() - (ends ? 1 : 0) && !text.empty();) {
      line_ += text.substr(0, back);
      if (!line_.empty()) show_line(/*ends=*/false);
      line_.clear();
      redrawn_ = true;
      shown_ = false;
      text.remove_prefix(back + 1);
    }
    line_ += text;
    if (ends || line_.size() > longest_line_bytes) end_line();
  }
  if (redrawn_ && !line_.empty()) show_line(/*ends=*/false);
  if (!traceback_.empty()) {
    settle_.start(traceback_delay, [this] { settle(); });
  } else if (!line_.empty() && !settle_.pending()) {
    settle_.start(prompt_delay, [this] { settle(); });
  }
}

void Relay::end_line() {
  const auto matches = [&](const std::string& pattern) {
    return line_.find(pattern) != std::string::npos;
  };
  if (route_.filtered_log && std::ranges::any_of(route_.patterns, matches)) {
    console_.files().write(route_.filtered_log, fmt::format("{}{}\n", route_.prefix, line_));
  }
  if (!hold_traceback()) show_line(/*ends=*/true);
  line_.clear();
  redrawn_ = shown_ = false;
}

void Relay::show_line(bool ends) {
  if (route_.stream == nullptr) return;
  release_traceback();
  route_.stream->screen.show({this, prefix_for(line_), line_, redrawn_, shown_, ends});
  shown_ = true;
}

// Gathers a Python traceback, and shows only its last line if another rank has printed the same.
bool Relay::hold_traceback() {
  if (!route_.folds_tracebacks || route_.stream == nullptr || shown_) return false;
  std::string_view text = line_;
  if (text.starts_with(torch_prefix_)) text.remove_prefix(torch_prefix_.size());
  const bool begins = traceback_.empty() && text == "Traceback (most recent call last):";
  if (traceback_.empty() && !begins) return false;
  (traceback_ += text) += '\n';
  if (begins || (text.starts_with(' ') && traceback_.size() < longest_traceback_bytes)) return true;

  if (const int first = console_.first_to_print(traceback_, route_.rank); first != route_.rank) {
    traceback_ = fmt::format("(the same traceback as rank {}) {}\n", first, text);
  }
  release_traceback();
  return true;
}

void Relay::release_traceback() {
  for (std::string_view rest = traceback_; !rest.empty();) {
    const size_t end = rest.find('\n');
    route_.stream->screen.show({this, route_.prefix, rest.substr(0, end)});
    rest.remove_prefix(end + 1);
  }
  traceback_.clear();
}

// Someone at a terminal should see a prompt. In a file, a line waits for its end.
void Relay::settle() {
  if (route_.stream == nullptr) return;
  release_traceback();
  if (!line_.empty() && route_.stream->screen.is_terminal()) show_line(/*ends=*/false);
  commit();
}

void Relay::commit() {
  if (route_.stream != nullptr) route_.stream->commit();
}

std::string_view Relay::prefix_for(std::string_view text) const {
  return route_.prefix == torch_prefix_ && text.starts_with(torch_prefix_) ? std::string_view()
                                                                           : route_.prefix;
}

}  // namespace xlaunch
