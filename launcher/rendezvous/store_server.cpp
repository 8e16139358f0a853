#include "launcher/rendezvous/store_server.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "env/base/words.h"
#include "env/process/spawn.h"
#include "env/worker/job_token.h"

namespace xlaunch {
namespace {

constexpr size_t most_per_session = 8;
constexpr size_t longest_key = 256;

constexpr size_t spare_room = 256;
constexpr size_t backlog_limit_bytes = size_t{64} << 20;
constexpr size_t most_refusals_announced = 32;
constexpr int stranger_ticks = 2;

// A stranger's words go into our log.
std::string tame(std::string text) {
  text.resize(std::min<size_t>(text.size(), 100));
  std::ranges::replace_if(text, [](unsigned char c) { return std::isprint(c) == 0; }, '?');
  return text;
}

// Another node's session with the table. It ends if the node lags far behind the changes.
class NodeSession final : public Gate::Guest {
 public:
  NodeSession(KeyTable& table, Connection& connection)
      : table_(table), id_(table.open([&connection](const Bytes& bytes) {
          if (connection.backlog_bytes() > backlog_limit_bytes) return connection.hang_up();
          connection.send(bytes);
        })) {}
  ~NodeSession() override { table_.close(id_); }

  bool serve(const Message& request) override { return table_.handle(id_, request); }

 private:
  KeyTable& table_;
  KeyTable::SessionId id_;
};

}  // namespace

KeyTable::SessionId KeyTable::open(Deliver deliver) {
  sessions_[++last_session_].deliver = std::move(deliver);
  return last_session_;
}

bool KeyTable::handle(SessionId session, const Message& request) {
  const std::string& verb = request.at(0);
  if (request.size() == 1 && verb == "ping") {
    sessions_.at(session).deliver(encode({"pong"}));
    return true;
  }
  if (request.size() < 2 || request[1].size() > longest_key) return false;
  const std::string& key = request[1];
  if (request.size() == 2 && verb == "watch") return watch(session, key);
  if (request.size() == 3 && verb == "put") return put(session, key, request[2]);
  if (request.size() == 3 && verb == "claim") {
    return entries_.contains(key) || put(session, key, request[2]);
  }
  if (request.size() == 4 && verb == "put_lasting") {
    return !sessions_.at(session).keys.contains(request[3]) || put(nobody, key, request[2]);
  }
  return false;
}

bool KeyTable::watch(SessionId session, const std::string& prefix) {
  Session& watcher = sessions_.at(session);
  if (!prefix.ends_with('/') || watcher.prefixes.size() >= most_per_session) return false;
  if (!watcher.prefixes.insert(prefix).second) return false;
  watchers_[prefix].insert(session);
  for (auto entry = entries_.lower_bound(prefix);
       entry != entries_.end() && entry->first.starts_with(prefix); ++entry) {
    watcher.deliver(entry->second.change);
  }
  watcher.deliver(encode({"synced", prefix}));
  return true;
}

bool KeyTable::put(SessionId owner, const std::string& key, const std::string& value) {
  std::set<std::string>& keys = sessions_.at(owner).keys;
  if (!keys.contains(key) && keys.size() >= most_per_session) return false;
  Entry& entry = entries_[key];
  if (entry.owner != nobody && entry.owner != owner) return false;
  sessions_.at(entry.owner).keys.erase(key);
  keys.insert(key);
  entry = {encode({"set", key, value}), owner};
  broadcast(key, entry.change);
  return true;
}

void KeyTable::close(SessionId session) {
  const auto closed = sessions_.extract(session);
  if (!closed) return;
  for (const std::string& prefix : closed.mapped().prefixes) {
    watchers_.at(prefix).erase(session);
    if (watchers_.at(prefix).empty()) watchers_.erase(prefix);
  }
  for (const std::string& key : closed.mapped().keys) {
    entries_.erase(key);
    broadcast(key, encode({"gone", key}));
  }
}

void KeyTable::broadcast(std::string_view key, const Bytes& change) {
  for (size_t slash = key.find('/'); slash != key.npos; slash = key.find('/', slash + 1)) {
    const auto watchers = watchers_.find(key.substr(0, slash + 1));
    if (watchers == watchers_.end()) continue;
    for (const SessionId session : watchers->second) sessions_.at(session).deliver(change);
  }
}

StoreServer::StoreServer(Loop& loop, Descriptor listener, KeyTable& table,
                         const RendezvousOptions& options, Announce announce)
    : table_(table),
      options_(options),
      announce_(std::move(announce)),
      gate_(
          loop, std::move(listener),
          {.name = store_greeting,
           .version = store_protocol,
           .hello_fields = 5,
           .most_strangers = options.max_nodes + spare_room,
           .limit_bytes = record_limit_bytes},
          {std::bind_front(&StoreServer::admit, this),
           [this] {
             announce_once("out of file descriptors for more nodes; raise `ulimit -n` on this one");
           }}),
      ticker_(loop) {
  allow_descriptors(2 * (options.max_nodes + spare_room) + 8 * spare_room);
  tick();
}

std::unique_ptr<Gate::Guest> StoreServer::admit(Connection& connection, const std::string& nonce,
                                                const Message& hello) {
  if (const std::string objection = find_objection(nonce, hello); !objection.empty()) {
    connection.send(encode({"refused", objection}));
    if (announced_.size() < most_refusals_announced) {
      announce_once(fmt::format("turned away {} at {}: {}", tame(hello[4]),
                                connection.peer_address(), objection));
    }
    return nullptr;
  }
  connection.send(encode({"welcome", sign(options_.token.value(), {"store", nonce, hello[1]})}));
  if (reached_at_.empty() && !is_loopback(connection.local_address())) {
    reached_at_ = connection.local_address();
  }
  return std::make_unique<NodeSession>(table_, connection);
}

std::string StoreServer::find_objection(const std::string& nonce, const Message& hello) const {
  const std::string& their_nonce = hello[1];
  const std::string& proof = hello[2];
  const std::string& job = hello[3];
  if (!is_same_signature(proof, sign(options_.token.value(), {"node", nonce, their_nonce, job}))) {
    return other_token_reason;
  }
  if (job != options_.run_id) {
    return fmt::format(
        "it belongs to job '{}' and this port to job '{}'; give each job a port of its own, and "
        "all its nodes one --rdzv_id",
        tame(job), options_.run_id);
  }
  if (gate_.guests() < options_.max_nodes + spare_room) return "";
  return fmt::format("the job has its limit of {} spare nodes", spare_room);
}

void StoreServer::announce_once(const std::string& text) {
  if (announced_.insert(text).second) announce_(text);
}

// Counts ticks rather than time, so that a launcher that was suspended does not drop everyone.
void StoreServer::tick() {
  gate_.tick(stranger_ticks, options_.keep_alive_max_attempt);
  ticker_.start(options_.keep_alive_interval, [this] { tick(); });
}

}  // namespace xlaunch
