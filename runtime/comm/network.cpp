#include "runtime/comm/network.h"

#include <exception>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "env/worker/job_token.h"
#include "runtime/comm/backend_transport.h"
#include "runtime/comm/guarded_store.h"
#include "runtime/store/listeners.h"

namespace xlaunch {

namespace {

// Gloo's default device is whatever the host's name resolves to, which may be unreachable for
// peers, and is exposed to the network in a one-node job.
auto gloo_options(const std::string& local_address, std::chrono::milliseconds timeout) {
  auto options = c10d::ProcessGroupGloo::Options::create(timeout);
  const std::string interfaces = get_variable("GLOO_SOCKET_IFNAME").value_or("");
  for (const std::string& interface : pieces<std::string>(interfaces, ',')) {
    try {
      options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForInterface(interface));
    } catch (const std::exception&) {
      refuse("GLOO_SOCKET_IFNAME: {:?} is no interface with an address; correct or unset it",
             interface);
    }
  }
  if (options->devices.empty()) {
    options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForHostname(local_address));
  }
  return options;
}

struct Meeting {
  c10::intrusive_ptr<c10d::Store> store;
  // This machine's address on the way to the store.
  std::string local_address;
};

Meeting meet_in_own_store(const WorkerEnv& env, std::chrono::milliseconds timeout) {
  const std::string host =
      env.node_count == 1 && !is_loopback(env.master_addr) ? "127.0.0.1" : env.master_addr;
  const std::string key = find_worker_key();
  std::shared_ptr<WorkerStoreServer> server;
  if (env.rank == 0) {
    server = std::make_shared<WorkerStoreServer>(listen_for_store(host, env.master_port), key,
                                                 env.world_size);
  }
  const auto store = c10::make_intrusive<GuardedStore>(
      WorkerStoreClient::Options{host, env.master_port, key, timeout}, server);
  return {store, blaming_peers("joining the store", [&] { return store->local_address(); })};
}

// That of torchrun or Ray Train, which is open whether or not these workers use it.
Meeting meet_in_launchers_store(const WorkerEnv& env, std::chrono::milliseconds timeout) {
  return blaming_peers("joining the store", [&]() -> Meeting {
    // c10d's own retries would sleep for half a second and more.
    const std::string local =
        await_store(env.master_addr, env.master_port, timeout)->local_address();
    const c10d::TCPStoreOptions options{
        .port = static_cast<uint16_t>(env.master_port), .waitWorkers = false, .timeout = timeout};
    return {c10::make_intrusive<c10d::TCPStore>(env.master_addr, options),
            env.node_count == 1 && !is_loopback(local) ? "127.0.0.1" : local};
  });
}

}  // namespace

struct Network::State {
  std::chrono::milliseconds timeout;
  std::string local_address;
  c10::intrusive_ptr<c10d::Store> store;
};

Network::Network(const WorkerEnv& env, std::chrono::milliseconds timeout)
    : state_(std::make_unique<State>(timeout)) {
  Meeting meeting =
      env.use_agent_store ? meet_in_launchers_store(env, timeout) : meet_in_own_store(env, timeout);
  state_->store = std::move(meeting.store);
  state_->local_address = std::move(meeting.local_address);
  // An outer launcher keeps its store over restarts, and from one command of a worker to the next.
  const int64_t visit = blaming_peers("joining the store", [&] {
    return state_->store->add(fmt::format("xlaunch/{}/visits/{}", env.attempt, env.rank), 1);
  });
  state_->store = c10::make_intrusive<c10d::PrefixStore>(
      fmt::format("xlaunch/{}/{}", env.attempt, visit), state_->store);
}

Network::~Network() = default;

std::unique_ptr<Transport> Network::connect(const std::string& name, int rank, int size,
                                            const BackendFactory& factory, DeviceWatch* watch) {
  const c10::intrusive_ptr<c10d::Store> store =
      c10::make_intrusive<c10d::PrefixStore>(name, state_->store);
  if (factory) {
    return transport_over(factory(store, rank, size, state_->timeout), watch);
  }
  // Gloo's ports take any caller, so they are open only while the group's ranks connect.
  blaming_peers("connecting to peers", [&] {
    if (store->add("arrived", 1) == size) store->set("all arrived", std::string("1"));
    store->wait({"all arrived"});
  });
  c10::intrusive_ptr<c10d::ProcessGroupGloo::Options> options;
  const std::vector<int> listeners = listeners_opened_by([&] {
    options = gloo_options(state_->local_address, state_->timeout);
    return options->devices.size();
  });
  auto backend = blaming_peers("connecting to peers", [&] {
    return c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank, size, options);
  });
  for (const int listener : listeners) shut_out_callers(listener);
  return transport_over(std::move(backend));
}

}  // namespace xlaunch
