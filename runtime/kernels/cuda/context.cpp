#include "runtime/kernels/cuda/context.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include <tuple>

namespace xlaunch::kernels::cuda {

cudaStream_t current_stream() {
  return c10::cuda::getCurrentCUDAStream();
}

int processor_count() {
  int count = 0;
  check(
      cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, c10::cuda::current_device()));
  return count;
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  // Clears the error. It would otherwise be blamed on the next kernel, the twin that takes over.
  std::ignore = cudaGetLastError();
  TORCH_CHECK(false, "CUDA error: ", cudaGetErrorString(status));
}

std::shared_ptr<float> zeroed_floats(size_t count) {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  std::shared_ptr<float> floats(static_cast<float*>(allocator::raw_alloc(count * sizeof(float))),
                                allocator::raw_delete);
  check(cudaMemsetAsync(floats.get(), 0, count * sizeof(float), current_stream()));
  return floats;
}

}  // namespace xlaunch::kernels::cuda
