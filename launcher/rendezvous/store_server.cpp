#include "launcher/rendezvous/store_server.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "env/base/words.h"
#include "env/process/spawn.h"
#include "env/worker/job_token.h"

namespace xlaunch {
namespace {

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
