#include <ATen/Context.h>
#include <ATen/ops/addmm.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>

#include "env/error.h"
#include "env/text.h"
#include "runtime/gpu/gpu.h"
#include "runtime/kernels/cuda/context.h"
#include "runtime/kernels/cuda/entries.h"
#include "runtime/kernels/fused_attention.h"

namespace xlaunch::gpu {

namespace {

namespace cuda = kernels::cuda;

// A context cannot see how much it takes itself; this is about what one needs on an H100.
constexpr int64_t context_bytes = int64_t{512} << 20;

// Asking takes milliseconds, and a process has one device.
const cudaDeviceProp& properties() {
  static const cudaDeviceProp known = [] {
    cudaDeviceProp found{};
    cuda::check(cudaGetDeviceProperties(&found, c10::cuda::current_device()));
    return found;
  }();
  return known;
}

std::string uuid_of(const cudaDeviceProp& card) {
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0)) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(card.uuid.bytes[i]));
  }
  return text;
}

void add_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x) {
  at::Tensor sum = grad;
  if (x.scalar_type() == at::kFloat) {
    sum.addmm_(dy.t(), x);
  } else {
    at::addmm_out(sum, sum, dy.t(), x, at::kFloat);
  }
}

template <kernels::AttentionKernel attention>
kernels::KernelTable table_with() {
  kernels::KernelTable table = cuda::entries;
  table.add_linear_weight_grad = add_weight_grad;
  table.attention = [](const auto&... all) { return fused_attention(attention, all...); };
  table.attention_backward = [](const auto&... all) {
    return fused_attention_backward(attention, all...);
  };
  return table;
}

}  // namespace

c10::Device bind(int index) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    refuse("CUDA does not start: {}; see `xlaunch env`, or add --cpu", cudaGetErrorString(status));
  }
  if (index >= count) {
    refuse("local rank {} has no GPU, as CUDA_VISIBLE_DEVICES={} shows {}; start at most that many",
           index, get_variable("CUDA_VISIBLE_DEVICES").value_or("(unset)"), count);
  }
  const c10::Device device(c10::DeviceType::CUDA, static_cast<c10::DeviceIndex>(index));
  c10::cuda::set_device(device.index(), /*force=*/true);
  // Micro-batches differ in length, which would leave fixed segments in unusable pieces.
  if (!get_variable("PYTORCH_ALLOC_CONF") && !get_variable("PYTORCH_CUDA_ALLOC_CONF")) {
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  }
  at::globalContext().lazyInitDevice(device.type());

  using enum kernels::AttentionKernel;
  kernels::kernels_of(device) =
      properties().major >= 8 ? table_with<flash_if_possible>() : table_with<memory_efficient>();
  return device;
}

Card card() {
  size_t free = 0;
  size_t total = 0;
  cuda::check(cudaMemGetInfo(&free, &total));
  const auto statistics =
      c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
  const auto& reserved = statistics.reserved_bytes.front();
  const cudaDeviceProp& found = properties();
  const auto unused = static_cast<int64_t>(free) + reserved.current;
  const double allowed =
      c10::cuda::CUDACachingAllocator::getMemoryFraction(c10::cuda::current_device()) *
      static_cast<double>(total);
  return {.name = found.name,
          .uuid = uuid_of(found),
          .has_bf16 = found.major >= 8,
          .available_bytes = std::min(unused + context_bytes, static_cast<int64_t>(total)),
          .tensor_limit_bytes = std::min(unused, static_cast<int64_t>(allowed)),
          .peak_tensor_bytes = reserved.peak,
          .peak_bytes = static_cast<int64_t>(total) - unused + reserved.peak};
}

}  // namespace xlaunch::gpu
