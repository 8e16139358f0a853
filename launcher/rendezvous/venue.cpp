#include "launcher/rendezvous/venue.h"

#include <algorithm>
#include <cstring>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/options/rendezvous_options.h"
#include "launcher/rendezvous/builtin_store.h"
#include "launcher/rendezvous/etcd_store.h"

namespace xlaunch {
namespace {

using Backend = RendezvousOptions::Backend;

[[noreturn]] void refuse_port(const RendezvousOptions& options, int error_code) {
  refuse("port {} ({}) {}; name another{}", options.endpoints.front().port, options.port_source,
         error_code == EADDRINUSE ? "is in use, perhaps by another job"
                                  : fmt::format("cannot be had: {}", std::strerror(error_code)),
         options.standalone() ? ", or none to get a free one" : "");
}

bool accepts_connections(const Endpoint& endpoint) {
  Loop loop;
  bool accepted = false;
  const Dialer dialer(loop, endpoint, [&](const Dialer::Outcome& outcome) {
    accepted = static_cast<bool>(outcome.socket);
    loop.stop();
  });
  loop.run();
  return accepted;
}

bool may_host(const RendezvousOptions& options) {
  const Endpoint& endpoint = options.endpoints.front();
  if (options.backend == Backend::etcd) return false;
  if (options.is_host) return *options.is_host;
  if (options.backend == Backend::elastic) return is_this_machine(endpoint.host);
  // Then the nodes meet even if none has rank 0, and hear that from the coordinator.
  if (options.has_all_nodes && is_this_machine(endpoint.host)) return true;
  if (options.has_all_nodes && !options.is_first_task) return false;
  if (options.node_rank != 0) return false;
  if (is_this_machine(endpoint.host)) return true;
  // Either another machine is rank 0 too, and will turn this one away, or the address is
  // translated.
  if (accepts_connections(endpoint)) return false;
  notice(
      "this node has rank 0, but {} is not its address; the other nodes find it only if that "
      "address is forwarded here",
      endpoint.host);
  return true;
}

// Gloo takes the first of the host name's addresses that it can bind, or else loopback.
bool gloo_would_take_loopback() {
  for (const Address& address : resolve(host_name(), 0)) {
    if (is_loopback(address.host())) return true;
    if (!interface_of(address.host()).empty()) return false;
  }
  return true;
}

}  // namespace

Surroundings survey(const RendezvousOptions& options) {
  const Endpoint& endpoint = options.endpoints.front();
  if (options.standalone()) {
    if (endpoint.port == 0) return {.may_host = true};
    // c10d's store binds every address, so all of them must be free.
    Port port = Port::take("", endpoint.port);
    if (!port.socket) refuse_port(options, errno);
    return {.may_host = true, .port_claim = std::move(port.claim)};
  }
  const bool hosts = may_host(options);
  const bool may_have_remote_peers = !is_loopback(endpoint.host) || !options.local_addr.empty();
  return {.may_host = hosts,
          .gloo_needs_interface = may_have_remote_peers && !get_variable("GLOO_SOCKET_IFNAME") &&
                                  gloo_would_take_loopback()};
}

bool Venue::try_to_host() {
  if (is_host_ || options_.standalone()) return is_host_ = true;
  const uint16_t port = options_.endpoints.front().port;
  auto office = claim_name(fmt::format("store/{}", port));
  if (!office) return false;
  // Only a literal counts: a host's own name often resolves to 127.0.1.1 there and nowhere else.
  const std::string& host = options_.endpoints.front().host;
  Descriptor listener = Port::take(is_loopback(host) ? host : "", port).socket;
  if (!listener || ::listen(listener.get(), node_limit) != 0) refuse_port(options_, errno);
  office_ = std::move(*office);
  server_.emplace(loop_, std::move(listener), table_, options_, announce_);
  return is_host_ = true;
}

std::unique_ptr<Store> Venue::connect(const std::string& name, Store::Listener& listener) {
  if (options_.backend == Backend::etcd) return open_etcd_store(loop_, options_, name, listener);
  if (is_host_) return open_local_store(loop_, table_, listener);
  return open_remote_store(loop_, options_, name, listener);
}

void Venue::close(Callback done) {
  if (!server_) return done();
  server_->close(std::move(done));
  office_ = Descriptor();
}

std::string Venue::describe() const {
  return fmt::format("{} at {}", options_.backend == Backend::etcd ? "etcd" : "the coordinator",
                     options_.endpoints.front().text());
}

}  // namespace xlaunch
