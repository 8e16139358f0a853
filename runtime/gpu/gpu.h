#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <string>

#include "xlaunch/backend.h"

// All that the runtime asks of CUDA and NCCL by name. The rest of it uses c10's device-neutral
// tensors, streams and events. In a build without CUDA, every function here refuses.
namespace xlaunch::gpu {

// The process's first CUDA call: takes visible device `index`, and installs its kernels.
c10::Device bind(int index);

// ProcessGroupNCCL on the bound device, connected at once.
BackendFactory nccl();

// Whether NVLink joins each pair of the first `count` visible devices.
bool has_nvlink(int count);

// The bound device.
struct Card {
  std::string name;
  std::string uuid;  // as NVML spells it
  bool has_bf16 = false;
  bool is_hopper_or_later = false;
  bool has_expandable_segments = false;
  // What this process could use, its context included.
  int64_t available_bytes = 0;
  // What its tensors could take now, within any limit set on the allocator.
  int64_t tensor_limit_bytes = 0;
  // The most memory that this process's tensors have reserved.
  int64_t peak_tensor_bytes = 0;
  // peak_tensor_bytes, plus all else that the card holds now.
  int64_t peak_bytes = 0;
};

Card card();

}  // namespace xlaunch::gpu
