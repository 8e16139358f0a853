#include <ATen/Context.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>
#include <tuple>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/gpu/gpu.h"
#include "runtime/gpu/segments.h"
#include "runtime/kernels/cuda/context.h"
#include "runtime/kernels/gpu_table.h"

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

void add_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x,
                     float scale) {
  at::Tensor sum = grad;
  if (x.scalar_type() == at::kFloat) {
    sum.addmm_(dy.t(), x, 1, scale);
  } else {
    at::addmm_out(sum, sum, dy.t(), x, at::kFloat, 1, scale);
  }
}

// One block from each of the allocator's two pools, written to.
void use_some_memory(c10::Device device) {
  try {
    for (const int64_t bytes : {1 << 10, 4 << 20}) {
      at::zeros({bytes}, at::TensorOptions(at::kByte).device(device));
      cuda::check(cudaStreamSynchronize(cuda::current_stream()));
    }
  } catch (const c10::Error&) {
    std::ignore = cudaGetLastError();
    throw;
  }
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
  at::globalContext().lazyInitDevice(device.type());
  if (const auto fault = prefer_expandable_segments([&] { use_some_memory(device); })) {
    notice("GPU {} has no expandable segments ({}), so rows of uneven length will need more memory",
           index, *fault);
  }

  using enum kernels::AttentionKernel;
  kernels::KernelTable& table = kernels::kernels_of(device);
  table = properties().major >= 8 ? kernels::gpu_table<flash_if_possible>()
                                  : kernels::gpu_table<memory_efficient>();
  table.add_linear_weight_grad = add_weight_grad;
  return device;
}

// Of the links between cards, only NVLink carries atomic operations.
bool has_nvlink(int count) {
  int visible = 0;
  cuda::check(cudaGetDeviceCount(&visible));
  for (int first = 0; first < count; ++first) {
    for (int second = 0; second < first; ++second) {
      int has_atomics = 0;
      if (first >= visible ||
          cudaDeviceGetP2PAttribute(&has_atomics, cudaDevP2PAttrNativeAtomicSupported, first,
                                    second) != cudaSuccess ||
          has_atomics == 0) {
        std::ignore = cudaGetLastError();
        return false;
      }
    }
  }
  return count > 1 && get_variable("NCCL_P2P_DISABLE").value_or("0") == "0";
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
          .is_hopper_or_later = found.major >= 9,
          .has_expandable_segments = are_segments_expandable(),
          .available_bytes = std::min(unused + context_bytes, static_cast<int64_t>(total)),
          .tensor_limit_bytes = std::min(unused, static_cast<int64_t>(allowed)),
          .peak_tensor_bytes = reserved.peak,
          .peak_bytes = static_cast<int64_t>(total) - unused + reserved.peak};
}

}  // namespace xlaunch::gpu
