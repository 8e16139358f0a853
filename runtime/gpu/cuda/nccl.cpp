#include <cstdlib>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "runtime/gpu/gpu.h"

namespace xlaunch::gpu {

// The group runs collectives on a stream of its own, which first waits for the caller's, and
// Work::wait() makes the caller's stream wait in turn. Its watchdog ends the process when one
// outlasts the time-out or a peer is lost.
BackendFactory nccl() {
  // It would first linger for a minute, for a dump that nobody here asks for.
  ::setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "1000", /*replace=*/0);
  // An all-to-all takes buffers for each channel to each peer: with the 32 channels that NVLink
  // gets, over 3 GB on eight cards. A quarter of them still outruns the network that follows.
  ::setenv("NCCL_MAX_P2P_NCHANNELS", "8", /*replace=*/0);
  return [](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
            std::chrono::milliseconds timeout) -> c10::intrusive_ptr<c10d::Backend> {
    // At high priority, a collective starts beside a long product instead of behind it.
    const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
    options->timeout = timeout;
    auto group = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, size, options);
    const c10::Device device(c10::DeviceType::CUDA, c10::cuda::current_device());
    group->setBoundDeviceId(device);
    group->eagerConnectSingleDevice(device);
    return group;
  };
}

}  // namespace xlaunch::gpu
