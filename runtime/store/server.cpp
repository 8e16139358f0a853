#include "runtime/store/server.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <charconv>
#include <csignal>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "env/base/error.h"
#include "env/base/message.h"
#include "env/worker/job_token.h"
#include "runtime/store/protocol.h"

namespace xlaunch {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr size_t spare_room = 256;
constexpr size_t most_notices = 8;
constexpr std::chrono::milliseconds accept_retry_delay{100};

int64_t number_in(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

void allow_descriptors(rlim_t count) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count) return;
  limit.rlim_cur = std::min(count, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// It lasts while a read, a write or a wait of its own is under way.
struct Client {
  explicit Client(Tcp::socket accepted)
      : socket(std::move(accepted)), timer(socket.get_executor()) {}

  Tcp::socket socket;
  asio::steady_timer timer;
  std::array<char, 4096> block{};
  Decoder decoder;
  std::string nonce = random_secret();
  bool is_proven = false;
};
using ClientPointer = std::shared_ptr<Client>;

}  // namespace

class WorkerStoreServer::State {
 public:
  State(Descriptor listener, std::string key, int ranks)
      : key_(std::move(key)), room_(ranks + spare_room) {
    allow_descriptors(4 * room_);
    Tcp::endpoint local;
    auto size = static_cast<socklen_t>(local.capacity());
    ::getsockname(listener.get(), local.data(), &size);
    acceptor_.assign(local.protocol(), listener.release());
    accept();
    thread_ = std::thread([this] {
      // The worker's signals are for its other threads.
      sigset_t all;
      sigfillset(&all);
      ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
      context_.run();
    });
  }

  ~State() {
    context_.stop();
    thread_.join();
  }

 private:
  void accept() {
    acceptor_.async_accept([this](const ErrorCode& error, Tcp::socket socket) {
      if (!error) {
        greet(std::make_shared<Client>(std::move(socket)));
        return accept();
      }
      drop_oldest_stranger();
      accept_retry_.expires_after(accept_retry_delay);
      accept_retry_.async_wait([this](const ErrorCode& /*error*/) { accept(); });
    });
  }

  void drop_oldest_stranger() {
    if (strangers_.empty()) return;
    ErrorCode ignored;
    if (const ClientPointer oldest = strangers_.front().lock()) {
      std::ignore = oldest->socket.close(ignored);
    }
    strangers_.pop_front();
  }

  void greet(const ClientPointer& client) {
    ErrorCode ignored;
    std::ignore = client->socket.set_option(Tcp::no_delay(true), ignored);
    ::fcntl(client->socket.native_handle(), F_SETFD, FD_CLOEXEC);
    strangers_.remove_if([](const auto& stranger) { return stranger.expired(); });
    if (strangers_.size() >= room_) drop_oldest_stranger();
    strangers_.emplace_back(client);
    answer(client, {std::string(workers_greeting), std::string(workers_protocol), client->nonce});
  }

  // Sends `message`, and then takes the next request unless this `is_last`.
  void answer(const ClientPointer& client, const Message& message, bool is_last = false) {
    const Bytes bytes = encode(message);
    asio::async_write(client->socket, asio::buffer(*bytes),
                      [this, client, bytes, is_last](const ErrorCode& error, size_t /*count*/) {
                        if (!error && !is_last) read(client);
                      });
  }

  void read(const ClientPointer& client) {
    const size_t limit = client->is_proven ? value_limit_bytes : handshake_limit_bytes;
    if (const auto request = client->decoder.next(limit)) {
      return client->is_proven ? serve(client, *request) : examine(client, *request);
    }
    if (client->decoder.is_broken()) return;
    client->socket.async_read_some(asio::buffer(client->block),
                                   [this, client](const ErrorCode& error, size_t count) {
                                     if (error) return;
                                     client->decoder.feed({client->block.data(), count});
                                     read(client);
                                   });
  }

  void examine(const ClientPointer& client, const Message& hello) {
    if (hello.size() != 3 || hello[0] != "hello") return;
    if (is_same_signature(hello[2], sign(key_, {"worker", client->nonce, hello[1]}))) {
      client->is_proven = true;
      strangers_.remove_if([&](const auto& stranger) { return stranger.lock() == client; });
      return answer(client, {"welcome", sign(key_, {"store", client->nonce, hello[1]})});
    }
    ErrorCode ignored;
    std::string peer = client->socket.remote_endpoint(ignored).address().to_string();
    if (constexpr std::string_view mapped = "::ffff:"; peer.starts_with(mapped)) {
      peer.erase(0, mapped.size());
    }
    if (noticed_.size() < most_notices && noticed_.insert(peer).second) {
      notice("turned away a rank at {}: {}", peer, other_token_reason);
    }
    answer(client, {"refused"}, /*is_last=*/true);
  }

  void serve(const ClientPointer& client, const Message& request) {
    const auto is = [&](std::string_view verb, size_t arguments) {
      return request[0] == verb && request.size() == arguments + 1;
    };
    if (is("count", 0)) return answer(client, {"yes", std::to_string(values_.size())});
    if (request.size() < 2) return;
    const std::string& key = request[1];
    const auto found = values_.find(key);
    const bool exists = found != values_.end();
    const std::string_view value = exists ? found->second : std::string_view();
    if (is("get", 2)) return get(client, key, std::chrono::milliseconds(number_in(request[2])));
    if (is("erase", 1)) {
      return answer(client, values_.erase(key) > 0 ? Message{"yes", ""} : Message{"no"});
    }
    if (is("set", 2) || is("append", 2)) {
      set(key, is("set", 2) ? request[2] : std::string(value) + request[2]);
      return answer(client, {"yes", ""});
    }
    if (is("add", 2)) {
      set(key, std::to_string(number_in(value) + number_in(request[2])));
      return answer(client, {"yes", values_.at(key)});
    }
    if (is("swap", 3)) {
      if (value == request[2]) set(key, request[3]);
      answer(client, {"yes", values_.contains(key) ? values_.at(key) : request[2]});
    }
  }

  void get(const ClientPointer& client, const std::string& key, std::chrono::milliseconds wait) {
    if (values_.contains(key)) return answer(client, {"yes", values_.at(key)});
    waiting_[key].insert(client);
    client->timer.expires_after(wait);
    client->timer.async_wait([this, client, key](const ErrorCode& cancelled) {
      const auto waiters = waiting_.find(key);
      if (cancelled || waiters == waiting_.end() || waiters->second.erase(client) == 0) return;
      if (waiters->second.empty()) waiting_.erase(waiters);
      answer(client, {"no"});
    });
  }

  void set(const std::string& key, const std::string& value) {
    values_[key] = value;
    const auto waiters = waiting_.extract(key);
    if (!waiters) return;
    for (const ClientPointer& client : waiters.mapped()) {
      client->timer.cancel();
      answer(client, {"yes", value});
    }
  }

  std::string key_;
  size_t room_;
  asio::io_context context_{1};
  Tcp::acceptor acceptor_{context_};
  asio::steady_timer accept_retry_{context_};
  // Oldest first.
  std::list<std::weak_ptr<Client>> strangers_;
  std::set<std::string> noticed_;
  std::map<std::string, std::string> values_;
  std::map<std::string, std::set<ClientPointer>> waiting_;
  std::thread thread_;
};

WorkerStoreServer::WorkerStoreServer(Descriptor listener, std::string key, int ranks)
    : state_(std::make_unique<State>(std::move(listener), std::move(key), ranks)) {}

WorkerStoreServer::~WorkerStoreServer() = default;

}  // namespace xlaunch
