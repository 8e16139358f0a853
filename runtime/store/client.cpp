#include "runtime/store/client.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "env/base/error.h"
#include "env/worker/job_token.h"
#include "runtime/store/protocol.h"
#include "runtime/store/socket.h"

namespace xlaunch {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds greeting_timeout = 10s;

// A failure shows when the answer is read.
void send(const Descriptor& socket, const Message& message) {
  const Bytes bytes = encode(message);
  for (std::string_view rest = *bytes; !rest.empty();) {
    const ssize_t count = ::send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

}  // namespace

std::optional<std::string> WorkerStoreClient::ask(const Message& request,
                                                  std::chrono::milliseconds wait) {
  const std::scoped_lock lock(turn_);
  connect();
  send(socket_, request);
  auto answer = receive(socket_, value_limit_bytes, wait + options_.timeout);
  if (!answer) {
    // A late answer must not be taken for that to the next request.
    ::shutdown(socket_.get(), SHUT_RDWR);
    throw StoreLost(fmt::format("lost rank 0's store at {}:{}", options_.host, options_.port));
  }
  if (answer->size() < 2) return std::nullopt;
  return std::move(answer->back());
}

std::string WorkerStoreClient::local_address() {
  const std::scoped_lock lock(turn_);
  connect();
  return local_address_of(socket_);
}

void WorkerStoreClient::connect() {
  if (socket_) return;
  socket_ = await_store(options_.host, options_.port, options_.timeout,
                        [this](const Descriptor& socket) { return shake_hands(socket); });
}

bool WorkerStoreClient::shake_hands(const Descriptor& socket) {
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  decoder_ = {};
  const auto greeting = receive(socket, handshake_limit_bytes, greeting_timeout);
  if (!greeting || greeting->size() < 3 || greeting->front() != workers_greeting) return false;
  if (greeting->at(1) != workers_protocol) {
    refuse("rank 0 at {} runs another version of xlaunch; install one on all nodes", options_.host);
  }
  const std::string& theirs = greeting->at(2);
  const std::string ours = random_secret();
  send(socket, {"hello", ours, sign(options_.key, {"worker", theirs, ours})});
  const auto reply = receive(socket, handshake_limit_bytes, greeting_timeout);
  if (!reply) return false;
  if (!is_same_signature(reply->back(), sign(options_.key, {"store", theirs, ours}))) {
    refuse("rank 0 at {}:{} turned away this rank: {}", options_.host, options_.port,
           other_token_reason);
  }
  return true;
}

std::optional<Message> WorkerStoreClient::receive(const Descriptor& socket, size_t limit_bytes,
                                                  std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::array<char, 16384> block{};
  for (;;) {
    if (auto message = decoder_.next(limit_bytes)) return message;
    if (decoder_.is_broken()) return std::nullopt;
    pollfd readable{.fd = socket.get(), .events = POLLIN};
    if (::poll(&readable, 1, /*timeout=*/250) <= 0) {
      if (std::chrono::steady_clock::now() > deadline) return std::nullopt;
      continue;
    }
    const ssize_t count = ::recv(socket.get(), block.data(), block.size(), 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return std::nullopt;
    if (count > 0) decoder_.feed({block.data(), static_cast<size_t>(count)});
  }
}

}  // namespace xlaunch
