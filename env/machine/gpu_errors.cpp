#include "env/machine/gpu_errors.h"

#include <algorithm>
#include <array>

namespace xlaunch {

bool says_gpu_is_full(std::string_view error) {
  static constexpr auto signs = std::to_array<std::string_view>({
      "CUDA out of memory",
      // In a MIG instance or a container, the allocator fails while it writes the message above.
      "NVML_SUCCESS == r INTERNAL ASSERT FAILED",
      "CUDA error: out of memory",
      "CUDA driver error: out of memory",
      "cudaErrorMemoryAllocation",
      "CUDA_ERROR_OUT_OF_MEMORY",
      "CUBLAS_STATUS_ALLOC_FAILED",
      "CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate",
      "CUDNN_STATUS_ALLOC_FAILED",
      "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
      // NCCL's, on the last line of c10d's message.
      "'out of memory'",
      "Failed to CUDA calloc",
      "Failed to CUDA malloc",
  });
  return std::ranges::any_of(
      signs, [&](std::string_view sign) { return error.find(sign) != std::string_view::npos; });
}

}  // namespace xlaunch
