#include "launcher/rendezvous/venue.h"

#include <algorithm>
#include <system_error>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "env/machine/machine.h"
#include "env/net/address.h"
#include "env/net/connection.h"
#include "launcher/options/rendezvous_options.h"

namespace xlaunch {
namespace {

using Backend = RendezvousOptions::Backend;

[[noreturn]] void refuse_port(const RendezvousOptions& options, const std::error_code& error) {
  refuse("port {} ({}) {}; name another{}", options.endpoints.front().port, options.port_source,
         error == std::errc::address_in_use ? "is in use, perhaps by another job"
                                            : fmt::format("cannot be had: {}", error.message()),
         options.standalone() ? ", or none to get a free one" : "");
}

bool may_host(const RendezvousOptions& options) {
  const Endpoint& endpoint = options.endpoints.front();
  if (options.backend == Backend::etcd) return false;
  if (options.is_host) return *options.is_host;
  if (options.backend == Backend::elastic) return is_this_machine(endpoint.host);
  // Hosting by address lets the nodes meet even if none has rank 0, and be told of that mistake.
  if (options.has_all_nodes && is_this_machine(endpoint.host)) return true;
  if (options.has_all_nodes && !options.is_first_task) return false;
  if (options.node_rank != 0) return false;
  if (is_this_machine(endpoint.host)) return true;
  // Either another machine is rank 0 too, and will turn this one away, or the address is
  // translated.
  if (BlockingConnection({endpoint.host, endpoint.port}).is_open()) return false;
  notice(
      "this node has rank 0, but {} is not its address; the other nodes find it only if that "
      "address is forwarded here",
      endpoint.host);
  return true;
}

// Gloo takes the first of the host name's addresses that it can bind, or else loopback.
bool gloo_would_take_loopback() {
  for (const std::string& address : addresses_of(host_name())) {
    if (is_loopback(address)) return true;
    if (!interface_of(address).empty()) return false;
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
    if (port.error) refuse_port(options, port.error);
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
  const Endpoint& endpoint = options_.endpoints.front();
  auto office = claim_name(fmt::format("store/{}", endpoint.port));
  if (!office) return false;
  Port port = Port::take(endpoint.host, endpoint.port);
  port.listen(node_limit);
  if (port.error) refuse_port(options_, port.error);
  office_ = std::move(*office);
  server_.emplace(loop_, std::move(port.socket), table_, options_, announce_);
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
