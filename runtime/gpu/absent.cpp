#include "env/base/error.h"
#include "runtime/gpu/gpu.h"

namespace xlaunch::gpu {

namespace {

[[noreturn]] void refuse_cuda() {
  refuse("this xlaunch was built without CUDA; rebuild with XLAUNCH_DEVICE=cuda, or add --cpu");
}

}  // namespace

c10::Device bind(int /*index*/) {
  refuse_cuda();
}

BackendFactory nccl() {
  refuse_cuda();
}

bool has_nvlink(int /*count*/) {
  refuse_cuda();
}

Card card() {
  refuse_cuda();
}

}  // namespace xlaunch::gpu
