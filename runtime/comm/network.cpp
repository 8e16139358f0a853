#include "runtime/comm/network.h"

#include <algorithm>
#include <exception>
#include <limits>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "env/machine/gpus.h"
#include "env/worker/job_token.h"
#include "runtime/comm/device_watch.h"
#include "runtime/comm/guarded_store.h"
#include "runtime/store/listeners.h"

namespace xlaunch {

namespace {

// c10d's messages go on with a stack trace.
template <class Call>
auto blaming_peers(std::string_view action, Call call) {
  try {
    return call();
  } catch (const Refusal&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    if (says_gpu_is_full(text)) throw;
    throw PeerError(fmt::format("{} failed: {}", action, text.substr(0, text.find('\n'))));
  }
}

using Works = std::vector<c10::intrusive_ptr<c10d::Work>>;

class BackendTransport final : public Transport {
 public:
  explicit BackendTransport(c10::intrusive_ptr<c10d::Backend> backend, DeviceWatch* watch = nullptr)
      : backend_(std::move(backend)), watch_(watch) {}

  // A back end on a device, as NCCL is, must finish its work before it goes. After an error
  // that work may never end.
  ~BackendTransport() override {
    if (!backend_->getBoundDeviceId()) return;
    std::uncaught_exceptions() > 0 ? backend_->abort() : backend_->shutdown();
  }

  Completion all_reduce(const at::Tensor& buffer, Reduction reduction) override {
    std::vector<at::Tensor> buffers{buffer};
    c10d::AllreduceOptions options;
    options.reduceOp = reduction == Reduction::sum ? c10d::ReduceOp::SUM : c10d::ReduceOp::MAX;
    return completion("an all-reduce", {backend_->allreduce(buffers, options)}, {buffer});
  }

  Completion all_gather(const at::Tensor& buffer) override {
    at::Tensor whole = buffer;
    at::Tensor part = own_part(buffer);
    return completion("an all-gather", {backend_->_allgather_base(whole, part)}, {buffer});
  }

  Completion reduce_scatter(const at::Tensor& buffer) override {
    at::Tensor whole = buffer;
    at::Tensor part = own_part(buffer);
    return completion("a reduce-scatter", {backend_->_reduce_scatter_base(part, whole)}, {buffer});
  }

  // c10d's own all-to-all would connect every pair of the group, even those with nothing to send.
  Completion all_to_all(const Parcels& arrived, const Parcels& sent) override {
    exchanges_ = (exchanges_ + 1) % std::numeric_limits<int>::max();
    std::vector<at::Tensor> buffers = arrived;
    buffers.insert(buffers.end(), sent.begin(), sent.end());
    std::erase_if(buffers, [](const at::Tensor& parcel) { return !parcel.defined(); });
    // NCCL gives no work to wait for if a batch is empty.
    if (buffers.empty()) return {};
    const auto post = [&] {
      Works works;
      if (backend_->supportsCoalescing()) backend_->startCoalescing();
      for (int peer = 0; peer < backend_->getSize(); ++peer) {
        std::vector<at::Tensor> in{arrived[peer]};
        std::vector<at::Tensor> out{sent[peer]};
        if (in[0].defined()) works.push_back(backend_->recv(in, peer, exchanges_));
        if (out[0].defined()) works.push_back(backend_->send(out, peer, exchanges_));
      }
      return backend_->supportsCoalescing() ? Works{backend_->endCoalescing()} : works;
    };
    return completion("an all-to-all", blaming_peers("an all-to-all", post), buffers);
  }

 private:
  at::Tensor own_part(const at::Tensor& buffer) const {
    return buffer.view({backend_->getSize(), -1}).select(0, backend_->getRank());
  }

  Completion completion(const char* action, const Works& works,
                        const std::vector<at::Tensor>& buffers) const {
    auto wait = [action, works, buffers] {
      for (const auto& work : works) blaming_peers(action, [&] { return work->wait(); });
    };
    if (watch_ == nullptr) return wait;
    const auto is_complete = [works] {
      return std::ranges::all_of(works, [](const auto& work) { return work->isCompleted(); });
    };
    return [wait, watch = watch_, flight = watch_->follow(is_complete)] { watch->bracket(wait); };
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  DeviceWatch* watch_;
  // Tags each all-to-all's messages, of which several can be under way.
  int exchanges_ = 0;
};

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
    return std::make_unique<BackendTransport>(factory(store, rank, size, state_->timeout), watch);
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
  return std::make_unique<BackendTransport>(std::move(backend));
}

}  // namespace xlaunch
