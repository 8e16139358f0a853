#include "tests/emulated_gpu/counter.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <algorithm>
#include <utility>

#include "tests/emulated_gpu/stand_ins.h"

namespace xlaunch::kernels::test {

namespace {

constexpr auto intercepting = c10::DispatchKey::TESTING_ONLY_GenericMode;
const c10::Device cpu(c10::DeviceType::CPU);

struct Tally {
  int64_t launches() const { return operators + emulated_launches(); }

  void wait_for(int64_t launch) {
    if (launch <= finished) return;
    finished = launch;
    ++counts.host_waits;
    counts.queued_behind_wait = launches() - launch;
  }

  int64_t operators = 0;
  int64_t finished = 0;
  int64_t taken = 0;
  Counts counts;
};

Tally tally;

// An event holds the number of launches before it.
struct CountingGuard final : c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CPU> {
  c10::Stream getNewStream(c10::Device /*device*/, int /*priority*/) const override {
    return c10::Stream(c10::Stream::UNSAFE, cpu, 1);
  }
  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex index,
              c10::EventFlag /*flag*/) const override {
    destroyEvent(*event, index);
    *event = new int64_t(tally.launches());
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  void synchronizeEvent(void* event) const override {
    tally.wait_for(*static_cast<int64_t*>(event));
  }
  void synchronizeStream(const c10::Stream& /*stream*/) const override {
    tally.wait_for(tally.launches());
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<int64_t*>(event);
  }
};

bool is_misaligned(const c10::IValue& argument) {
  if (!argument.isTensor() || argument.toTensor().dim() != 2) return false;
  const at::Tensor& matrix = argument.toTensor();
  return std::max(matrix.stride(0), matrix.stride(1)) * matrix.element_size() % 16 != 0;
}

int64_t launches_of(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  const std::string& name = schema.name();
  const bool is_view = std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  if (is_view || name == "aten::_unsafe_view" || name.find("empty") != std::string::npos) return 0;
  if (name != "aten::_flash_attention_backward") return 1;
  // It prepares, computes and converts; and sums the gradients of shared keys and values.
  return arguments[1].toTensor().size(1) == arguments[2].toTensor().size(1) ? 3 : 5;
}

void count(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, intercepting);
  // Such an operator only calls others, which come here in turn.
  if (op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
    return op.redispatchBoxed(keys, stack);
  }
  const std::string& name = op.schema().name();
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (name == "aten::_local_scalar_dense") {
    tally.wait_for(tally.launches());
  } else {
    tally.operators += launches_of(op.schema(), arguments);
  }
  if (name == "aten::mm" || name.starts_with("aten::addmm")) {
    tally.counts.misaligned_products += std::ranges::any_of(arguments, is_misaligned) ? 1 : 0;
  }
  const c10::impl::ExcludeDispatchKeyGuard as_one(intercepting);
  op.redispatchBoxed(keys, stack);
}

}  // namespace

struct Counter::State {
  CountingGuard guard;
  const c10::impl::DeviceGuardImplInterface* usual = c10::impl::getDeviceGuardImpl(cpu.type());
  torch::Library library{torch::Library::IMPL, "_", intercepting, __FILE__, __LINE__};
  c10::impl::IncludeDispatchKeyGuard interception{intercepting};
};

Counter::Counter() : state_(std::make_unique<State>()) {
  state_->library.fallback(torch::CppFunction::makeFromBoxedFunction<count>());
  c10::impl::registerDeviceGuard(cpu.type(), &state_->guard);
  take();
}

Counter::~Counter() {
  c10::impl::registerDeviceGuard(cpu.type(), state_->usual);
}

Counts Counter::take() {
  tally.finished = tally.launches();
  tally.counts.launches = tally.finished - tally.taken;
  tally.taken = tally.finished;
  return std::exchange(tally.counts, {});
}

}  // namespace xlaunch::kernels::test
