// Holds env/machine/nvml_abi.h against NVIDIA's header. It compiles only if the two agree.

#include <nvml.h>

#include <cstddef>
#include <type_traits>

#include "env/machine/nvml_abi.h"

namespace xlaunch::nvml {
namespace {

// What xlaunch declares in place of one of NVIDIA's types.
template <class T>
struct Ours {
  static_assert(!std::is_enum_v<T> || sizeof(T) == sizeof(unsigned));
  using Type = std::conditional_t<std::is_enum_v<T>, unsigned, T>;
};
template <class T>
struct Ours<T*> {
  using Type = typename Ours<T>::Type*;
};
template <class... Args>
struct Ours<nvmlReturn_t(Args...)> {
  using Type = Status(typename Ours<Args>::Type...);
};

#define STANDS_FOR(ours, theirs) \
  template <>                    \
  struct Ours<theirs> {          \
    using Type = ours;           \
  };                             \
  static_assert(sizeof(ours) == sizeof(theirs) && alignof(ours) == alignof(theirs));

// NOLINTBEGIN(bugprone-sizeof-expression)
STANDS_FOR(Device, nvmlDevice_t)
STANDS_FOR(EventSet, nvmlEventSet_t)
// NOLINTEND(bugprone-sizeof-expression)
STANDS_FOR(Memory, nvmlMemory_t)
STANDS_FOR(Utilization, nvmlUtilization_t)
STANDS_FOR(Process, nvmlProcessInfo_t)
STANDS_FOR(Field, nvmlFieldValue_t)
STANDS_FOR(Event, nvmlEventData_t)

#define SAME_FUNCTION(name, ...) \
  static_assert(std::is_same_v<Ours<decltype(::name)>::Type, Status(__VA_ARGS__)>);
XLAUNCH_NVML_FUNCTIONS(SAME_FUNCTION)

static_assert(offsetof(Memory, total) == offsetof(nvmlMemory_t, total));
static_assert(offsetof(Memory, free) == offsetof(nvmlMemory_t, free));
static_assert(offsetof(Utilization, gpu) == offsetof(nvmlUtilization_t, gpu));
static_assert(offsetof(Process, pid) == offsetof(nvmlProcessInfo_t, pid));
static_assert(offsetof(Process, used) == offsetof(nvmlProcessInfo_t, usedGpuMemory));
static_assert(offsetof(Field, id) == offsetof(nvmlFieldValue_t, fieldId));
static_assert(offsetof(Field, status) == offsetof(nvmlFieldValue_t, nvmlReturn));
static_assert(offsetof(Field, value) == offsetof(nvmlFieldValue_t, value));
static_assert(offsetof(Event, device) == offsetof(nvmlEventData_t, device));
static_assert(offsetof(Event, data) == offsetof(nvmlEventData_t, eventData));

constexpr bool same(long long ours, long long theirs) {
  return ours == theirs;
}

static_assert(sizeof(Status) == sizeof(nvmlReturn_t));
static_assert(same(success, NVML_SUCCESS));
static_assert(same(no_permission, NVML_ERROR_NO_PERMISSION));
static_assert(same(insufficient_size, NVML_ERROR_INSUFFICIENT_SIZE));
static_assert(same(insufficient_power, NVML_ERROR_INSUFFICIENT_POWER));
static_assert(same(timeout, NVML_ERROR_TIMEOUT));
static_assert(same(irq_issue, NVML_ERROR_IRQ_ISSUE));
static_assert(same(function_not_found, NVML_ERROR_FUNCTION_NOT_FOUND));
static_assert(same(gpu_is_lost, NVML_ERROR_GPU_IS_LOST));
static_assert(same(reset_required, NVML_ERROR_RESET_REQUIRED));
static_assert(same(blocked_by_cgroup, NVML_ERROR_OPERATING_SYSTEM));
static_assert(text_bytes >= NVML_DEVICE_NAME_V2_BUFFER_SIZE);
static_assert(text_bytes >= NVML_DEVICE_UUID_V2_BUFFER_SIZE);
static_assert(text_bytes >= NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE);
static_assert(most_nvlinks <= NVML_NVLINK_MAX_LINKS);
static_assert(same(enabled, NVML_FEATURE_ENABLED) && same(enabled, NVML_DEVICE_MIG_ENABLE));
static_assert(same(compute_prohibited, NVML_COMPUTEMODE_PROHIBITED));
static_assert(same(uncorrected_errors, NVML_MEMORY_ERROR_TYPE_UNCORRECTED));
static_assert(same(since_driver_load, NVML_VOLATILE_ECC));
static_assert(same(peer_write, NVML_P2P_CAPS_INDEX_WRITE));
static_assert(same(peer_nvlink, NVML_P2P_CAPS_INDEX_NVLINK));
static_assert(same(peer_ok, NVML_P2P_STATUS_OK));
static_assert(same(topology_step, NVML_TOPOLOGY_SINGLE));
static_assert(same(5 * topology_step, NVML_TOPOLOGY_SYSTEM));
static_assert(same(recovery_action_field, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION));
static_assert(same(recover_by_reset, NVML_GPU_RECOVERY_ACTION_GPU_RESET));
static_assert(same(recover_by_reboot, NVML_GPU_RECOVERY_ACTION_NODE_REBOOT));
static_assert(same(xid_event, nvmlEventTypeXidCriticalError));

}  // namespace
}  // namespace xlaunch::nvml
