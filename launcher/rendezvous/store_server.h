#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "env/net/gate.h"
#include "launcher/options/options.h"
#include "launcher/rendezvous/key_table.h"

namespace xlaunch {

// Serves a KeyTable to the other nodes of the job, and drops a caller that falls silent.
class StoreServer {
 public:
  using Announce = std::function<void(const std::string&)>;

  StoreServer(Loop& loop, Descriptor listener, KeyTable& table, const RendezvousOptions& options,
              Announce announce);

  // Stops listening, and calls back once the last node has left.
  void close(Callback done) { gate_.close(std::move(done)); }

  // The address at which the first node from another machine reached us; empty until then.
  const std::string& reached_at() const { return reached_at_; }

 private:
  std::unique_ptr<Gate::Guest> admit(Connection& connection, const std::string& nonce,
                                     const Message& hello);
  // Empty if the node may join.
  std::string find_objection(const std::string& nonce, const Message& hello) const;
  void announce_once(const std::string& text);
  void tick();

  KeyTable& table_;
  const RendezvousOptions& options_;
  Announce announce_;
  Gate gate_;
  Timer ticker_;
  std::set<std::string> announced_;
  std::string reached_at_;
};

}  // namespace xlaunch
