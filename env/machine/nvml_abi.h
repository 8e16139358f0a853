#pragma once

// The part of NVML's binary interface that xlaunch uses. The library comes with the driver and its
// header only with the toolkit, so the build goes without. The tests' mock of the library holds
// every declaration here against that header.

namespace xlaunch::nvml {

using Device = struct DeviceHandle*;
using EventSet = struct EventSetHandle*;

enum Status : unsigned {
  success = 0,
  no_permission = 4,
  insufficient_size = 7,
  insufficient_power = 8,
  timeout = 10,
  irq_issue = 11,
  function_not_found = 13,
  gpu_is_lost = 15,
  reset_required = 16,
  blocked_by_cgroup = 17,
};

inline constexpr unsigned text_bytes = 96;
inline constexpr unsigned most_nvlinks = 18;
inline constexpr unsigned enabled = 1;
inline constexpr unsigned compute_prohibited = 2;
inline constexpr unsigned uncorrected_errors = 1;
inline constexpr unsigned since_driver_load = 0;
inline constexpr unsigned peer_write = 1;
inline constexpr unsigned peer_nvlink = 2;
inline constexpr unsigned peer_ok = 0;
// The levels of a common ancestor are multiples of this, from one board up to the whole machine.
inline constexpr unsigned topology_step = 10;
inline constexpr unsigned recovery_action_field = 230;
inline constexpr unsigned recover_by_reset = 1;
inline constexpr unsigned recover_by_reboot = 2;
inline constexpr unsigned long long xid_event = 8;

struct Memory {
  unsigned long long total, free, used;
};
struct Utilization {
  unsigned gpu, memory;
};
struct Process {
  unsigned pid;
  // All ones where the driver cannot tell.
  unsigned long long used;
  unsigned gpu_instance, compute_instance;
};
struct Field {
  unsigned id, scope;
  long long timestamp, latency;
  unsigned type;
  Status status;
  // The start of a union of eight bytes.
  unsigned value, rest;
};
struct Event {
  Device device;
  unsigned long long type, data;
  unsigned gpu_instance, compute_instance;
};

}  // namespace xlaunch::nvml

// Each function returns a Status. An enumeration travels as an unsigned.
#define XLAUNCH_NVML_FUNCTIONS(X)                                                  \
  X(nvmlInit_v2, void)                                                             \
  X(nvmlSystemGetDriverVersion, char*, unsigned)                                   \
  X(nvmlSystemGetCudaDriverVersion, int*)                                          \
  X(nvmlDeviceGetCount_v2, unsigned*)                                              \
  X(nvmlDeviceGetHandleByIndex_v2, unsigned, Device*)                              \
  X(nvmlDeviceGetHandleByUUID, const char*, Device*)                               \
  X(nvmlDeviceGetName, Device, char*, unsigned)                                    \
  X(nvmlDeviceGetUUID, Device, char*, unsigned)                                    \
  X(nvmlDeviceGetMemoryInfo, Device, Memory*)                                      \
  X(nvmlDeviceGetCudaComputeCapability, Device, int*, int*)                        \
  X(nvmlDeviceGetComputeMode, Device, unsigned*)                                   \
  X(nvmlDeviceGetCpuAffinity, Device, unsigned, unsigned long*)                    \
  X(nvmlDeviceGetUtilizationRates, Device, Utilization*)                           \
  X(nvmlDeviceGetComputeRunningProcesses_v3, Device, unsigned*, Process*)          \
  X(nvmlDeviceGetTotalEccErrors, Device, unsigned, unsigned, unsigned long long*)  \
  X(nvmlDeviceGetRemappedRows, Device, unsigned*, unsigned*, unsigned*, unsigned*) \
  X(nvmlDeviceGetFieldValues, Device, int, Field*)                                 \
  X(nvmlDeviceGetCurrPcieLinkWidth, Device, unsigned*)                             \
  X(nvmlDeviceGetNvLinkState, Device, unsigned, unsigned*)                         \
  X(nvmlDeviceGetP2PStatus, Device, Device, unsigned, unsigned*)                   \
  X(nvmlDeviceGetTopologyCommonAncestor, Device, Device, unsigned*)                \
  X(nvmlDeviceGetMigMode, Device, unsigned*, unsigned*)                            \
  X(nvmlDeviceGetMaxMigDeviceCount, Device, unsigned*)                             \
  X(nvmlDeviceGetMigDeviceHandleByIndex, Device, unsigned, Device*)                \
  X(nvmlEventSetCreate, EventSet*)                                                 \
  X(nvmlDeviceRegisterEvents, Device, unsigned long long, EventSet)                \
  X(nvmlEventSetWait_v2, EventSet, Event*, unsigned)
