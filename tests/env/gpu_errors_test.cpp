#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "env/machine/gpus.h"

namespace xlaunch {

TEST_CASE("a full GPU is recognised in the words of each library that can find it so") {
  const char* error = GENERATE(
      "CUDA out of memory. Tried to allocate 2.00 GiB",
      R"(NVML_SUCCESS == r INTERNAL ASSERT FAILED at "../c10/cuda/CUDACachingAllocator.cpp":830)",
      "CUDA error: out of memory", "CUDA driver error: out of memory",
      "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
      "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
      "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
      "NCCL error in: NCCLUtils.cpp:77, unhandled cuda error\nLast error:\nCuda failure 2 'out of "
      "memory'",
      "ncclUnhandledCudaError: Call to CUDA function failed.\nFailed to CUDA calloc 536870912 "
      "bytes");
  CHECK(says_gpu_is_full(error));
}

TEST_CASE("other failures, and the host's lack of memory, are not taken for a full GPU") {
  const char* error = GENERATE("CUDA error: an illegal memory access was encountered",
                               "DefaultCPUAllocator: can't allocate memory", "std::bad_alloc",
                               "CUBLAS_STATUS_EXECUTION_FAILED", "ncclRemoteError: peer exited");
  CHECK_FALSE(says_gpu_is_full(error));
}

}  // namespace xlaunch
