#include "runtime/store/client.h"

#include <algorithm>
#include <thread>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/net/address.h"
#include "env/worker/job_token.h"
#include "runtime/store/protocol.h"

namespace xlaunch {
namespace {

using namespace std::chrono_literals;

constexpr Seconds greeting_timeout{10};
// So long the kernel would try, before the host's next address gets its turn.
constexpr Seconds connect_timeout{127};
// A deadline may pass while this process is suspended. What has arrived meanwhile is still read.
constexpr Seconds shortest_wait{0.25};

}  // namespace

std::unique_ptr<BlockingConnection> await_store(
    const std::string& host, int port, std::chrono::milliseconds timeout,
    const std::function<bool(BlockingConnection&)>& is_usable) {
  const auto start = steady_now();
  for (;;) {
    const std::vector<std::string> addresses = addresses_of(host);
    for (const std::string& address : addresses) {
      auto connection = std::make_unique<BlockingConnection>(
          Connection::Target{address, static_cast<uint16_t>(port), connect_timeout});
      if (connection->is_open() && (!is_usable || is_usable(*connection))) return connection;
    }
    const Seconds waited = steady_now() - start;
    if (waited > timeout) {
      throw StoreLost(fmt::format(
          "rank 0's store at {}:{} {} after {}; check MASTER_ADDR and the firewall", host, port,
          addresses.empty() ? "had no address" : "did not answer", format_duration(waited)));
    }
    std::this_thread::sleep_for(waited < 2s ? 2ms : 100ms);
  }
}

std::optional<std::string> WorkerStoreClient::ask(const Message& request,
                                                  std::chrono::milliseconds wait) {
  const std::scoped_lock lock(turn_);
  connect();
  connection_->send(encode(request));
  auto answer = receive(*connection_, value_limit_bytes, wait + options_.timeout);
  if (!answer) {
    throw StoreLost(fmt::format("lost rank 0's store at {}:{}", options_.host, options_.port));
  }
  if (answer->size() < 2) return std::nullopt;
  return std::move(answer->back());
}

std::string WorkerStoreClient::local_address() {
  const std::scoped_lock lock(turn_);
  connect();
  return connection_->local_address();
}

void WorkerStoreClient::connect() {
  if (connection_) return;
  connection_ =
      await_store(options_.host, options_.port, options_.timeout,
                  [this](BlockingConnection& candidate) { return shake_hands(candidate); });
}

bool WorkerStoreClient::shake_hands(BlockingConnection& connection) {
  decoder_ = {};
  const auto greeting = receive(connection, handshake_limit_bytes, greeting_timeout);
  if (!greeting || greeting->size() < 3 || greeting->front() != workers_greeting) return false;
  if (greeting->at(1) != workers_protocol) {
    refuse("rank 0 at {} runs another version of xlaunch; install one on all nodes", options_.host);
  }
  const std::string& theirs = greeting->at(2);
  const std::string ours = random_secret();
  connection.send(encode({"hello", ours, sign(options_.key, {"worker", theirs, ours})}));
  const auto reply = receive(connection, handshake_limit_bytes, greeting_timeout);
  if (!reply) return false;
  if (!is_same_signature(reply->back(), sign(options_.key, {"store", theirs, ours}))) {
    refuse("rank 0 at {}:{} turned away this rank: {}", options_.host, options_.port,
           other_token_reason);
  }
  return true;
}

// A time-out ends the connection, so a late answer cannot be taken for that to the next request.
std::optional<Message> WorkerStoreClient::receive(BlockingConnection& connection,
                                                  size_t limit_bytes, Seconds timeout) {
  const auto deadline = steady_now() + timeout;
  for (;;) {
    if (auto message = decoder_.next(limit_bytes)) return message;
    if (decoder_.is_broken() || !connection.is_open()) return std::nullopt;
    decoder_.feed(connection.receive(std::max<Seconds>(deadline - steady_now(), shortest_wait)));
  }
}

}  // namespace xlaunch
