#include "runtime/comm/backend_transport.h"

#include <algorithm>
#include <limits>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "runtime/comm/device_watch.h"

namespace xlaunch {

namespace {

using Works = std::vector<c10::intrusive_ptr<c10d::Work>>;

class BackendTransport final : public Transport {
 public:
  BackendTransport(c10::intrusive_ptr<c10d::Backend> backend, DeviceWatch* watch)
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

}  // namespace

std::unique_ptr<Transport> transport_over(c10::intrusive_ptr<c10d::Backend> backend,
                                          DeviceWatch* watch) {
  return std::make_unique<BackendTransport>(std::move(backend), watch);
}

}  // namespace xlaunch
