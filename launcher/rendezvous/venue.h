#pragma once

#include <memory>
#include <optional>
#include <string>

#include "launcher/options/options.h"
#include "launcher/rendezvous/store.h"
#include "launcher/rendezvous/store_server.h"

namespace xlaunch {

// What a node finds out about its network before it starts, because the name service may block.
struct Surroundings {
  // This node should serve the built-in store, if it can have the port.
  bool may_host = false;
  // Gloo, left alone, would offer its peers a loopback address.
  bool gloo_needs_interface = false;
  // The Port::claim on the port that a one-node job has named.
  Descriptor port_claim;
};

// Refuses a one-node job whose port is taken.
Surroundings survey(const RendezvousOptions& options);

// Where the nodes meet: chooses the store, and serves it if that falls to this node.
class Venue {
 public:
  Venue(Loop& loop, const RendezvousOptions& options, StoreServer::Announce announce)
      : loop_(loop), options_(options), announce_(std::move(announce)) {}

  // Whether this node now serves the store. Refuses a port that something else has taken.
  bool try_to_host();
  std::unique_ptr<Store> connect(const std::string& name, Store::Listener& listener);
  // Calls back when no other node needs this one any more.
  void close(Callback done);

  bool is_host() const { return is_host_; }
  // See StoreServer::reached_at.
  std::string reached_at() const { return server_ ? server_->reached_at() : ""; }
  // "the coordinator at host:port"
  std::string describe() const;

 private:
  Loop& loop_;
  const RendezvousOptions& options_;
  StoreServer::Announce announce_;
  bool is_host_ = false;
  // Tells other launchers on this machine that the port is taken by a store, which they may join.
  Descriptor office_;
  KeyTable table_;
  std::optional<StoreServer> server_;
};

}  // namespace xlaunch
