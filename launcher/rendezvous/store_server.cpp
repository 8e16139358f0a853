#include "launcher/rendezvous/store_server.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <cctype>

#include "env/worker/job_token.h"
#include "launcher/options/rendezvous_options.h"

namespace xlaunch {
namespace {

constexpr size_t spare_room = 256;
constexpr size_t backlog_limit_bytes = size_t{64} << 20;
constexpr size_t most_announcements = 32;
constexpr Seconds accept_retry_delay{0.1};

void allow_descriptors(rlim_t count) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count) return;
  limit.rlim_cur = std::min(count, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// A stranger's words go into our log.
std::string tame(std::string text) {
  text.resize(std::min<size_t>(text.size(), 100));
  std::ranges::replace_if(text, [](unsigned char c) { return std::isprint(c) == 0; }, '?');
  return text;
}

}  // namespace

StoreServer::StoreServer(Loop& loop, Descriptor listener, KeyTable& table,
                         const RendezvousOptions& options, Announce announce)
    : loop_(loop),
      table_(table),
      options_(options),
      announce_(std::move(announce)),
      listener_(std::in_place, loop, std::move(listener)),
      ticker_(loop),
      accept_retry_(loop) {
  allow_descriptors(2 * (options.max_nodes + spare_room) + 8 * spare_room);
  listener_->when_readable([this] { accept(); });
  tick();
}

StoreServer::~StoreServer() {
  for (const Client& client : nodes_) table_.close(*client.session);
}

void StoreServer::accept() {
  Descriptor socket(::accept4(listener_->fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && (errno == EMFILE || errno == ENFILE)) {
    if (strangers_.empty() && announced_.insert("descriptors").second) {
      announce_("out of file descriptors for more nodes; raise `ulimit -n` on this one");
    }
    if (!strangers_.empty()) drop(strangers_.begin());
    return accept_retry_.start(accept_retry_delay, [this] { accept(); });
  }
  listener_->when_readable([this] { accept(); });
  if (!socket) return;

  if (strangers_.size() >= options_.max_nodes + spare_room) drop(strangers_.begin());
  const auto client = strangers_.emplace(strangers_.end());
  client->nonce = random_id();
  client->connection.emplace(
      loop_, std::move(socket),
      Connection::Handlers{[this, client](std::string_view bytes) { receive(client, bytes); },
                           [this, client] { drop(client); }});
  client->connection->send(
      encode({std::string(store_greeting), std::string(store_protocol), client->nonce}));
}

void StoreServer::receive(Clients::iterator client, std::string_view bytes) {
  if (client->turned_away) return;
  client->decoder.feed(bytes);
  while (const auto message =
             client->decoder.next(client->session ? record_limit_bytes : handshake_limit_bytes)) {
    client->silent_ticks = 0;
    const bool is_valid =
        client->session ? table_.handle(*client->session, *message) : greet(client, *message);
    if (!is_valid || client->lagging) return drop(client);
    if (client->turned_away) return;
  }
  if (client->decoder.is_broken()) drop(client);
}

bool StoreServer::greet(Clients::iterator client, const Message& hello) {
  if (hello.size() != 5 || hello[0] != "hello") return false;
  const std::string& nonce = hello[1];
  const std::string& job = hello[3];
  const std::string& name = hello[4];
  if (!is_same_signature(hello[2],
                         sign(options_.token.value(), {"node", client->nonce, nonce, job}))) {
    turn_away(*client, name, other_token_reason);
  } else if (job != options_.run_id) {
    turn_away(*client, name,
              fmt::format("it belongs to job '{}' and this port to job '{}'; give each job a port "
                          "of its own, and all its nodes one --rdzv_id",
                          tame(job), options_.run_id));
  } else if (nodes_.size() >= options_.max_nodes + spare_room) {
    turn_away(*client, name, fmt::format("the job has its limit of {} spare nodes", spare_room));
  }
  if (client->turned_away) return true;

  nodes_.splice(nodes_.end(), strangers_, client);
  client->connection->send(
      encode({"welcome", sign(options_.token.value(), {"store", client->nonce, nonce})}));
  client->session = table_.open([client](const Bytes& bytes) {
    if (client->connection->backlog_bytes() > backlog_limit_bytes) client->lagging = true;
    if (!client->lagging) client->connection->send(bytes);
  });
  const std::string local = Address::local_of(client->connection->fd()).host();
  if (reached_at_.empty() && !is_loopback(local)) reached_at_ = local;
  return true;
}

void StoreServer::turn_away(Client& client, const std::string& name, const std::string& reason) {
  client.turned_away = true;
  client.connection->send(encode({"refused", reason}));
  client.connection->finish();
  const std::string text = fmt::format("turned away {} at {}: {}", tame(name),
                                       Address::peer_of(client.connection->fd()).host(), reason);
  if (announced_.size() < most_announcements && announced_.insert(text).second) announce_(text);
}

void StoreServer::drop(Clients::iterator client) {
  const auto session = client->session;
  if (session) table_.close(*session);
  (session ? nodes_ : strangers_).erase(client);
  if (on_closed_ && nodes_.empty()) std::exchange(on_closed_, nullptr)();
}

// Counts ticks rather than time, so that a launcher that was suspended does not drop everyone.
void StoreServer::tick() {
  for (Clients* clients : {&strangers_, &nodes_}) {
    const int limit = clients == &nodes_ ? options_.keep_alive_max_attempt : 2;
    for (auto next = clients->begin(); next != clients->end();) {
      const auto client = next++;
      if (++client->silent_ticks > limit || client->lagging) drop(client);
    }
  }
  ticker_.start(options_.keep_alive_interval, [this] { tick(); });
}

void StoreServer::close(Callback done) {
  listener_.reset();
  accept_retry_.cancel();
  strangers_.clear();
  if (nodes_.empty()) return done();
  on_closed_ = std::move(done);
}

}  // namespace xlaunch
