#pragma once

namespace xlaunch {

// What the launcher and its own workers agree on about GPUs.

// The launcher sets it to "cuda" or "cpu". Under "cuda", a worker binds visible device LOCAL_RANK.
inline constexpr const char* device_variable = "XLAUNCH_DEVICE";

// A worker exits with this if its first transfer between GPUs hangs or arrives damaged. The job
// then starts once more, with NCCL_P2P_DISABLE=1.
inline constexpr int broken_peer_to_peer_status = 86;
inline constexpr const char* peer_to_peer_variable = "NCCL_P2P_DISABLE";

// Whether the worker of this build can train on GPUs: the CMake option XLAUNCH_CUDA.
bool built_with_cuda();

// The remedy for a build that cannot.
inline constexpr const char* rebuild_for_gpus =
    "run XLAUNCH_DEVICE=cuda scripts/xlaunch to build for GPUs";

}  // namespace xlaunch
