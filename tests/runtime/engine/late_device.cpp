#include "tests/runtime/engine/late_device.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/sum.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <deque>
#include <vector>

namespace xlaunch::test {

namespace {

constexpr auto intercepting = c10::DispatchKey::TESTING_ONLY_GenericMode;
const c10::Device cpu(c10::DeviceType::CPU);

struct Queue {
  std::vector<std::function<void()>> work;
  size_t done = 0;
  // How many of the default stream's touches it is ordered after.
  size_t seen_touches = 0;
};

struct Point {
  c10::StreamId stream = 0;
  size_t position = 0;
  size_t touches = 0;
};

struct Streams {
  void run_to(const Point& point) {
    const c10::impl::ExcludeDispatchKeyGuard at_once(intercepting);
    for (Queue& queue = queues[point.stream]; queue.done < point.position;) {
      queue.work[queue.done++]();
    }
  }

  void count_races(const at::Tensor& tensor) {
    const auto* begin = static_cast<const char*>(tensor.const_data_ptr());
    for (size_t i = queues[current].seen_touches; i < touches.size(); ++i) {
      races += touches[i].first < begin + tensor.nbytes() && begin < touches[i].second ? 1 : 0;
    }
  }

  // `work` gets a view that does not keep the memory alive, as a kernel would.
  void queue(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& work) {
    count_races(tensor);
    ++unfinished;
    ++queued;
    queues[current].work.emplace_back(
        [this, work, view = at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.options())] {
          --unfinished;
          work(view);
        });
  }

  std::deque<Queue> queues{1};
  c10::StreamId current = 0;
  std::vector<std::pair<const char*, const char*>> touches;
  int races = 0;
  int queued = 0;
  int unfinished = 0;
  int blocking_copies = 0;
};

Streams* active = nullptr;

c10::Stream stream_numbered(c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, cpu, id);
}

struct LateGuard final : c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CPU> {
  c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return stream_numbered(active->current);
  }
  c10::Stream getNewStream(c10::Device /*device*/, int /*priority*/) const override {
    active->queues.emplace_back();
    return stream_numbered(std::ssize(active->queues) - 1);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    return stream_numbered(std::exchange(active->current, stream.id()));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex index,
              c10::EventFlag /*flag*/) const override {
    destroyEvent(*event, index);
    const Queue& queue = active->queues[stream.id()];
    *event = new Point{stream.id(), queue.work.size(),
                       stream.id() == 0 ? active->touches.size() : queue.seen_touches};
  }
  void block(void* event, const c10::Stream& stream) const override {
    const Point point = *static_cast<Point*>(event);
    if (stream.id() == 0) return active->run_to(point);
    Queue& queue = active->queues[stream.id()];
    queue.seen_touches = std::max(queue.seen_touches, point.touches);
    queue.work.emplace_back([point] { active->run_to(point); });
  }
  void synchronizeEvent(void* event) const override { active->run_to(*static_cast<Point*>(event)); }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Point*>(event);
  }
};

at::Tensor& copy_late(at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  const c10::impl::ExcludeDispatchKeyGuard at_once(intercepting);
  if (active->current == 0) return target.copy_(source);
  if (!non_blocking) {
    active->count_races(source);
    ++active->blocking_copies;
    return target.copy_(source);
  }
  const auto from = std::make_shared<at::Tensor>();
  active->queue(source, [from](const at::Tensor& view) { *from = view; });
  active->queue(target, [from](const at::Tensor& view) { view.copy_(*from); });
  return target;
}

at::Tensor& sum_late(const at::Tensor& terms, at::OptionalIntArrayRef dimensions, bool keeps,
                     std::optional<at::ScalarType> type, at::Tensor& sum) {
  const c10::impl::ExcludeDispatchKeyGuard at_once(intercepting);
  if (active->current == 0) return at::sum_out(sum, terms, dimensions, keeps, type);
  const auto from = std::make_shared<at::Tensor>();
  active->queue(terms, [from](const at::Tensor& view) { *from = view; });
  active->queue(sum, [from, along = dimensions->vec(), type](const at::Tensor& view) {
    view.copy_(from->sum(along, false, type));
  });
  return sum;
}

class MirroredPeer final : public Transport {
 public:
  Completion all_reduce(const at::Tensor& buffer, Reduction /*reduction*/) override {
    return start(buffer, [](const at::Tensor& both) { both.mul_(2); });
  }
  Completion all_gather(const at::Tensor& buffer) override {
    return start(buffer, [](const at::Tensor& both) { both.chunk(2)[1].copy_(both.chunk(2)[0]); });
  }
  Completion reduce_scatter(const at::Tensor& buffer) override {
    return start(buffer, [](const at::Tensor& both) { both.chunk(2)[0].add_(both.chunk(2)[1]); });
  }
  Completion all_to_all(const Parcels& arrived, const Parcels& sent) override {
    return start(arrived[1],
                 [theirs = sent[1]](const at::Tensor& parcel) { parcel.copy_(theirs); });
  }

 private:
  Completion start(const at::Tensor& buffer, const std::function<void(const at::Tensor&)>& work) {
    if (active == nullptr) {
      work(buffer);
      return {};
    }
    if (!stream_) stream_ = LateGuard().getNewStream(cpu, 0);
    const auto event = std::make_shared<c10::Event>(cpu.type());
    event->record(stream_numbered(active->current));
    event->block(*stream_);
    const c10::StreamGuard guard(*stream_);
    active->queue(buffer, work);
    event->record(*stream_);
    return [event] { event->block(stream_numbered(active->current)); };
  }

  std::optional<c10::Stream> stream_;
};

}  // namespace

struct LateDevice::State {
  Streams streams;
  LateGuard guard;
  const c10::impl::DeviceGuardImplInterface* usual = c10::impl::getDeviceGuardImpl(cpu.type());
  torch::Library others{torch::Library::IMPL, "_", intercepting, __FILE__, __LINE__};
  torch::Library copies{torch::Library::IMPL, "aten", intercepting, __FILE__, __LINE__};
  c10::impl::IncludeDispatchKeyGuard interception{intercepting};
};

LateDevice::LateDevice() : state_(std::make_unique<State>()) {
  state_->others.fallback(torch::CppFunction::makeFallthrough());
  state_->copies.impl("copy_", copy_late);
  state_->copies.impl("sum.IntList_out", sum_late);
  c10::impl::registerDeviceGuard(cpu.type(), &state_->guard);
  active = &state_->streams;
}

LateDevice::~LateDevice() {
  c10::impl::registerDeviceGuard(cpu.type(), state_->usual);
  active = nullptr;
}

void LateDevice::touch(const at::Tensor& tensor) {
  const auto* begin = static_cast<const char*>(tensor.const_data_ptr());
  if (active != nullptr) active->touches.emplace_back(begin, begin + tensor.nbytes());
}

int LateDevice::races() const {
  return state_->streams.races;
}

int LateDevice::queued() const {
  return state_->streams.queued;
}

int LateDevice::unfinished() const {
  return state_->streams.unfinished;
}

int LateDevice::blocking_copies() const {
  return state_->streams.blocking_copies;
}

std::unique_ptr<Transport> mirrored_peer() {
  return std::make_unique<MirroredPeer>();
}

}  // namespace xlaunch::test
