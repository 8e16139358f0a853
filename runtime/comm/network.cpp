#include "runtime/comm/network.h"

#include <algorithm>
#include <exception>
#include <limits>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "env/error.h"
#include "env/gpu_errors.h"
#include "env/text.h"
#include "env/words.h"
#include "runtime/comm/device_watch.h"
#include "runtime/comm/store_socket.h"

namespace xlaunch {

namespace {

// c10d's messages go on with a stack trace.
template <class Call>
auto blaming_peers(std::string_view action, Call call) {
  try {
    return call();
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

  Completion all_to_all(const at::Tensor& arrived, const at::Tensor& sent,
                        const Peers& peers) override {
    // c10d's own all-to-all would connect every pair of the group, even those with nothing to send.
    const auto post = [&] {
      Works works;
      if (backend_->supportsCoalescing()) backend_->startCoalescing();
      for (int64_t i = 0; i < peers.count; ++i) {
        const auto peer = static_cast<int>(peers.first + i * peers.stride);
        if (peer == backend_->getRank()) continue;
        std::vector<at::Tensor> in{arrived.view({peers.count, -1})[i]};
        std::vector<at::Tensor> out{sent.view({peers.count, -1})[i]};
        works.push_back(backend_->recv(in, peer, exchanges_));
        works.push_back(backend_->send(out, peer, exchanges_));
      }
      return backend_->supportsCoalescing() ? Works{backend_->endCoalescing()} : works;
    };
    const int64_t own = (backend_->getRank() - peers.first) / peers.stride;
    arrived.view({peers.count, -1})[own].copy_(sent.view({peers.count, -1})[own]);
    exchanges_ = (exchanges_ + 1) % std::numeric_limits<int>::max();
    return completion("an all-to-all", blaming_peers("an all-to-all", post), {arrived, sent});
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

}  // namespace

struct Network::State {
  std::chrono::milliseconds timeout;
  std::string local_address;
  c10::intrusive_ptr<c10d::Store> store;
};

Network::Network(const WorkerEnv& env, std::chrono::milliseconds timeout)
    : state_(std::make_unique<State>(timeout)) {
  c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(env.master_port),
                                .isServer = env.rank == 0 && !env.use_agent_store,
                                .waitWorkers = false,
                                .timeout = timeout};
  if (options.isServer) {
    options.masterListenFd = listen_for_store(env.master_addr, env.master_port).release();
  }
  const auto open = [&] {
    state_->store = blaming_peers("joining the store", [&] {
      return c10::make_intrusive<c10d::TCPStore>(env.master_addr, options);
    });
  };
  if (options.isServer) open();
  state_->local_address = await_store(env.master_addr, env.master_port, timeout);
  if (!options.isServer) open();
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
  const auto options = gloo_options(state_->local_address, state_->timeout);
  return std::make_unique<BackendTransport>(blaming_peers("connecting to peers", [&] {
    return c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank, size, options);
  }));
}

}  // namespace xlaunch
