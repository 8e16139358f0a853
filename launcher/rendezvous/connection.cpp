#include "launcher/rendezvous/connection.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <future>
#include <thread>

#include "launcher/os/spawn.h"

namespace xlaunch {
namespace {

constexpr Seconds connect_timeout{3};

}  // namespace

Connection::Connection(Loop& loop, Descriptor socket, Handlers handlers)
    : socket_(loop, std::move(socket)), handlers_(std::move(handlers)) {
  const int on = 1;
  ::setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  socket_.when_readable([this] { read(); });
}

void Connection::read() {
  std::array<char, 32768> block;
  const ssize_t count = ::recv(fd(), block.data(), block.size(), 0);
  const Handlers handlers = handlers_;
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return handlers.on_close();
  socket_.when_readable([this] { read(); });
  if (count > 0) handlers.on_data({block.data(), static_cast<size_t>(count)});
}

void Connection::send(Bytes bytes) {
  backlog_bytes_ += bytes->size();
  queue_.push_back(std::move(bytes));
  if (queue_.size() == 1) write();
}

void Connection::finish() {
  finishing_ = true;
  if (queue_.empty()) write();
}

void Connection::write() {
  while (!queue_.empty()) {
    const std::string_view rest = std::string_view(*queue_.front()).substr(sent_of_front_);
    const ssize_t count = ::send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      return socket_.when_writable([this] { write(); });
    }
    // After any other error the reading side will report the end.
    const size_t sent = count < 0 ? rest.size() : static_cast<size_t>(count);
    backlog_bytes_ -= sent;
    sent_of_front_ = sent < rest.size() ? sent_of_front_ + sent : 0;
    if (sent == rest.size()) queue_.pop_front();
  }
  if (finishing_) ::shutdown(fd(), SHUT_WR);
}

Dialer::Dialer(Loop& loop, const Endpoint& endpoint, Handler handler)
    : loop_(loop),
      handler_(std::move(handler)),
      addresses_(resolve(endpoint.host, endpoint.port, /*numeric_only=*/true)),
      timer_(loop) {
  if (!addresses_.empty()) {
    timer_.start(Seconds(0), [this] { try_next(); });
    return;
  }
  // The name service cannot be interrupted, so it gets a thread that may outlive us. The thread
  // closes the pipe when it has the answer.
  Pipe done = Pipe::open();
  std::packaged_task lookup([endpoint] { return resolve(endpoint.host, endpoint.port); });
  const std::shared_future<std::vector<Address>> answer = lookup.get_future();
  std::thread([lookup = std::move(lookup), done = std::move(done.write)]() mutable {
    lookup();
  }).detach();
  watch_.emplace(loop, std::move(done.read)).when_readable([this, answer] {
    addresses_ = answer.get();
    try_next();
  });
}

void Dialer::try_next() {
  watch_.reset();
  for (; next_ < addresses_.size(); ++next_) {
    const Address& address = addresses_[next_];
    Descriptor socket(
        ::socket(address.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (socket &&
        (::connect(socket.get(), address.get(), address.size) == 0 || errno == EINPROGRESS)) {
      watch_.emplace(loop_, std::move(socket)).when_writable([this] { check(); });
      return timer_.start(connect_timeout, [this] { fail_address(ETIMEDOUT); });
    }
    if (error_ == 0) error_ = errno;
    refused_ = refused_ || errno == ECONNREFUSED;
  }
  const int code = refused_ ? ECONNREFUSED : error_;
  const Handler handler = std::move(handler_);
  handler({Descriptor(), code != 0 ? std::strerror(code) : "unknown host name", refused_});
}

void Dialer::check() {
  timer_.cancel();
  int code = 0;
  socklen_t size = sizeof code;
  ::getsockopt(watch_->fd(), SOL_SOCKET, SO_ERROR, &code, &size);
  if (code != 0) return fail_address(code);

  // Retrying a local port on which nobody listens can connect a socket to itself.
  const Address local = Address::local_of(watch_->fd());
  const Address peer = Address::peer_of(watch_->fd());
  if (local.port() == peer.port() && local.host() == peer.host()) {
    const linger at_once{.l_onoff = 1};
    ::setsockopt(watch_->fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    return fail_address(ECONNREFUSED);
  }
  Descriptor socket(::fcntl(watch_->fd(), F_DUPFD_CLOEXEC, 0));
  watch_.reset();
  const Handler handler = std::move(handler_);
  handler({std::move(socket)});
}

void Dialer::fail_address(int code) {
  error_ = code;
  refused_ = refused_ || code == ECONNREFUSED;
  ++next_;
  try_next();
}

}  // namespace xlaunch
