#pragma once

#include <functional>
#include <list>
#include <optional>
#include <set>
#include <string>

#include "launcher/rendezvous/key_table.h"

namespace xlaunch {

// Serves a KeyTable to the other nodes. Strangers cost a kilobyte and a few seconds each, and only
// so many are kept.
class StoreServer {
 public:
  using Announce = std::function<void(const std::string&)>;

  StoreServer(Loop& loop, Descriptor listener, KeyTable& table, const RendezvousOptions& options,
              Announce announce);
  ~StoreServer();

  // Stops listening, and calls back once the last node has left.
  void close(Callback done);

  // The address at which the first node from another machine reached us; empty until then.
  const std::string& reached_at() const { return reached_at_; }

 private:
  struct Client {
    std::optional<Connection> connection;
    Decoder decoder;
    std::string nonce;
    // Set once it has proved itself.
    std::optional<KeyTable::SessionId> session;
    bool turned_away = false;
    bool lagging = false;
    int silent_ticks = 0;
  };
  using Clients = std::list<Client>;

  void accept();
  void receive(Clients::iterator client, std::string_view bytes);
  bool greet(Clients::iterator client, const Message& hello);
  void turn_away(Client& client, const std::string& name, const std::string& reason);
  void drop(Clients::iterator client);
  void tick();

  Loop& loop_;
  KeyTable& table_;
  const RendezvousOptions& options_;
  Announce announce_;
  std::optional<Watch> listener_;
  Timer ticker_;
  Timer accept_retry_;
  // Oldest first.
  Clients strangers_;
  Clients nodes_;
  std::set<std::string> announced_;
  std::string reached_at_;
  Callback on_closed_;
};

}  // namespace xlaunch
