#include "env/machine/nvml.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>

#include "env/base/error.h"
#include "env/machine/nvml_abi.h"

namespace xlaunch {
namespace {

using namespace nvml;

constexpr unsigned affinity_bits = 8192;

// Loaded once and never unloaded. A function that an older driver lacks says so by its status.
struct Library {
  template <class Signature>
  struct Function {
    Signature* address;

    template <class... Args>
    Status operator()(Args... args) const {
      return address != nullptr ? address(args...) : function_not_found;
    }
  };

  template <class Signature>
  Signature* find(const char* name) const {
    return handle != nullptr ? reinterpret_cast<Signature*>(::dlsym(handle, name)) : nullptr;
  }

  std::string explain(Status status) const {
    auto* function = find<const char*(Status)>("nvmlErrorString");
    if (function == nullptr) return fmt::format("error {}", unsigned{status});
    const std::string text = function(status);
    // The CUDA toolkit has a stub of this library for linking, whose error is a ten-line banner.
    return text.find("stub library") == std::string::npos
               ? text
               : "libnvidia-ml.so.1 is the CUDA toolkit's stub, so take its folder off "
                 "LD_LIBRARY_PATH";
  }

  void* handle = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  std::string load_error = handle == nullptr ? ::dlerror() : "";
#define XLAUNCH_BIND(name, ...) \
  Function<Status(__VA_ARGS__)> name{find<Status(__VA_ARGS__)>(#name)};
  XLAUNCH_NVML_FUNCTIONS(XLAUNCH_BIND)
#undef XLAUNCH_BIND
  Status started = nvmlInit_v2();
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

// Reads one device. Any call may be the one that finds it broken.
class Reader {
 public:
  Reader(Device device, Gpu& gpu) : device_(device), gpu_(gpu) {}

  void read_identity() {
    gpu_.name = text(nvml_.nvmlDeviceGetName);
    gpu_.uuid = text(nvml_.nvmlDeviceGetUUID);
    int major = 0;
    int minor = 0;
    if (ask(nvml_.nvmlDeviceGetCudaComputeCapability, &major, &minor)) {
      gpu_.capability = 10 * major + minor;
    }
    constexpr unsigned word_bits = CHAR_BIT * sizeof(unsigned long);
    std::array<unsigned long, affinity_bits / word_bits> mask{};
    if (!ask(nvml_.nvmlDeviceGetCpuAffinity, affinity_bits / word_bits, mask.data())) return;
    gpu_.near_cpus.clear();
    for (unsigned cpu = 0; cpu < affinity_bits; ++cpu) {
      if ((mask[cpu / word_bits] >> cpu % word_bits & 1) != 0) gpu_.near_cpus.push_back(cpu);
    }
  }

  void read_use() {
    if (Memory memory{}; ask(nvml_.nvmlDeviceGetMemoryInfo, &memory)) {
      gpu_.memory_bytes = static_cast<int64_t>(memory.total);
      gpu_.free_bytes = static_cast<int64_t>(memory.free);
    }
    if (Utilization busy{}; ask(nvml_.nvmlDeviceGetUtilizationRates, &busy)) {
      gpu_.utilization_percent = static_cast<int>(busy.gpu);
    }
    unsigned count = 0;
    if (nvml_.nvmlDeviceGetComputeRunningProcesses_v3(device_, &count, nullptr) !=
        insufficient_size) {
      return;
    }
    count += 16;  // More may start in between.
    std::vector<Process> processes(count);
    if (!ask(nvml_.nvmlDeviceGetComputeRunningProcesses_v3, &count, processes.data())) return;
    processes.resize(count);
    for (const Process& process : processes) {
      gpu_.processes.push_back({static_cast<int>(process.pid), static_cast<int64_t>(process.used)});
    }
  }

  void read_health() {
    if (unsigned long long errors = 0;
        ask(nvml_.nvmlDeviceGetTotalEccErrors, uncorrected_errors, since_driver_load, &errors)) {
      gpu_.ecc_errors = static_cast<int64_t>(errors);
      if (errors > 0) gpu_.weakness = fmt::format("has had {} uncorrected ECC error(s)", errors);
    }
    std::array<unsigned, 3> rows{};
    if (unsigned failed = 0;
        ask(nvml_.nvmlDeviceGetRemappedRows, &rows[0], &rows[1], &rows[2], &failed) &&
        failed != 0) {
      gpu_.weakness = "has faulty memory that it could not replace";
    }
    Field action{.id = recovery_action_field};
    if (ask(nvml_.nvmlDeviceGetFieldValues, 1, &action) && action.status == success) {
      if (action.value == recover_by_reset) gpu_.fault = "needs a reset, says the driver";
      if (action.value == recover_by_reboot) gpu_.fault = "needs a reboot, says the driver";
      // The recovery actions with higher numbers let running work go on.
      if (action.value > recover_by_reboot) gpu_.weakness = "should be drained, says the driver";
    }
    if (unsigned mode = 0;
        ask(nvml_.nvmlDeviceGetComputeMode, &mode) && mode == compute_prohibited) {
      gpu_.fault = "is in the compute mode PROHIBITED";
    }
  }

  void count_nvlinks() {
    for (unsigned link = 0, state = 0; link < most_nvlinks; ++link) {
      if (!ask(nvml_.nvmlDeviceGetNvLinkState, link, &state)) continue;
      gpu_.nvlinks = std::max(gpu_.nvlinks, 0) + (state == enabled ? 1 : 0);
    }
  }

  void read_links(const std::vector<Device>& cards) {
    if (unsigned lanes = 0; ask(nvml_.nvmlDeviceGetCurrPcieLinkWidth, &lanes)) {
      gpu_.pcie_lanes = static_cast<int>(lanes);
    }
    for (Device peer : cards) {
      gpu_.links.emplace_back(peer == device_ ? "X" : path_to(peer));
      gpu_.peer_to_peer.push_back(peer == device_ || reaches(peer, peer_write));
    }
  }

  std::vector<Device> instances() {
    std::vector<Device> found;
    unsigned mode = 0;
    unsigned pending = 0;
    if (!ask(nvml_.nvmlDeviceGetMigMode, &mode, &pending) || mode != enabled) return found;
    unsigned slots = 0;
    ask(nvml_.nvmlDeviceGetMaxMigDeviceCount, &slots);
    for (unsigned slot = 0; slot < slots; ++slot) {
      Device instance = nullptr;
      if (ask(nvml_.nvmlDeviceGetMigDeviceHandleByIndex, slot, &instance)) {
        found.push_back(instance);
      }
    }
    if (found.empty()) gpu_.weakness = "is in MIG mode and shows no instance";
    return found;
  }

 private:
  template <class Function, class... Args>
  bool ask(const Function& function, Args... args) {
    const Status status = function(device_, args...);
    if (status == gpu_is_lost || status == reset_required || status == insufficient_power ||
        status == irq_issue) {
      gpu_.fault = "has failed: " + nvml_.explain(status);
    }
    return status == success;
  }

  template <class Function>
  std::string text(const Function& function) {
    std::array<char, text_bytes + 1> value{};
    return ask(function, value.data(), text_bytes) ? value.data() : "";
  }

  // Not through ask(): a failure here may be the peer's.
  bool reaches(Device peer, unsigned means) const {
    unsigned status = 0;
    return peer != nullptr &&
           nvml_.nvmlDeviceGetP2PStatus(device_, peer, means, &status) == success &&
           status == peer_ok;
  }

  const char* path_to(Device peer) const {
    if (reaches(peer, peer_nvlink)) return "NV";
    constexpr std::array paths{"PIX", "PIX", "PXB", "PHB", "NODE", "SYS"};
    unsigned level = 0;
    const bool is_known =
        peer != nullptr &&
        nvml_.nvmlDeviceGetTopologyCommonAncestor(device_, peer, &level) == success &&
        level / topology_step < paths.size();
    return is_known ? paths[level / topology_step] : "?";
  }

  const Library& nvml_ = library();
  Device device_;
  Gpu& gpu_;
};

// An instance answers for its name and memory, and its card for the rest.
Gpu read_instance(Device device, const Gpu& card) {
  Gpu instance{.index = card.index,
               .is_instance = true,
               .capability = card.capability,
               .near_cpus = card.near_cpus,
               .fault = card.fault,
               .weakness = card.weakness};
  Reader reader(device, instance);
  reader.read_identity();
  reader.read_use();
  return instance;
}

// A card that cannot be opened has a fault, and no handle.
std::vector<Device> open_cards(GpuSurvey& survey) {
  const Library& nvml = library();
  unsigned count = 0;
  if (const Status status = nvml.nvmlDeviceGetCount_v2(&count); status != success) {
    survey.error = nvml.explain(status);
    return {};
  }
  std::vector<Device> devices;
  for (unsigned index = 0; index < count; ++index) {
    Device device = nullptr;
    const Status status = nvml.nvmlDeviceGetHandleByIndex_v2(index, &device);
    // Another job's card, which CUDA does not count either.
    if (status == no_permission || status == blocked_by_cgroup) continue;
    survey.cards.push_back(
        {.index = static_cast<int>(devices.size()),
         .fault = status == success ? "" : "has failed: " + nvml.explain(status)});
    devices.push_back(status == success ? device : nullptr);
  }
  return devices;
}

}  // namespace

std::string Gpu::label() const {
  return name.empty() ? fmt::format("GPU {}", index) : fmt::format("GPU {} ({})", index, name);
}

GpuSurvey ask_nvml(Links links) {
  const Library& nvml = library();
  GpuSurvey survey{.has_library = nvml.load_error.find("No such file") == std::string::npos};
  if (nvml.started != success) {
    survey.error = nvml.handle == nullptr ? nvml.load_error : nvml.explain(nvml.started);
    return survey;
  }
  if (std::array<char, text_bytes + 1> driver{};
      nvml.nvmlSystemGetDriverVersion(driver.data(), text_bytes) == success) {
    survey.driver = driver.data();
  }
  if (int cuda = 0; nvml.nvmlSystemGetCudaDriverVersion(&cuda) == success) {
    survey.driver_cuda = cuda;
  }
  const std::vector<Device> devices = open_cards(survey);
  for (Gpu& card : survey.cards) {
    if (devices[card.index] == nullptr) continue;
    Reader reader(devices[card.index], card);
    reader.read_identity();
    reader.read_use();
    reader.read_health();
    reader.count_nvlinks();
    if (links == Links::included) reader.read_links(devices);
    for (Device instance : reader.instances()) {
      survey.instances.push_back(read_instance(instance, card));
    }
  }
  return survey;
}

std::optional<double> gpu_utilization(const std::string& uuid) {
  const Library& nvml = library();
  Device device = nullptr;
  Utilization busy{};
  if (nvml.started != success || nvml.nvmlDeviceGetHandleByUUID(uuid.c_str(), &device) != success ||
      nvml.nvmlDeviceGetUtilizationRates(device, &busy) != success) {
    return std::nullopt;
  }
  return busy.gpu / 100.0;
}

void listen_for_xids(const std::vector<Gpu>& cards,
                     const std::function<void(const Gpu& card, int xid)>& report) {
  const Library& nvml = library();
  EventSet events = nullptr;
  if (nvml.started != success || nvml.nvmlEventSetCreate(&events) != success) return;
  std::map<Device, const Gpu*> watched;
  for (const Gpu& card : cards) {
    Device device = nullptr;
    if (nvml.nvmlDeviceGetHandleByUUID(card.uuid.c_str(), &device) == success &&
        nvml.nvmlDeviceRegisterEvents(device, xid_event, events) == success) {
      watched[device] = &card;
    }
  }
  constexpr unsigned wait_milliseconds = 1000;
  while (!watched.empty()) {
    Event event{};
    const Status status = nvml.nvmlEventSetWait_v2(events, &event, wait_milliseconds);
    if (status == timeout) continue;
    if (status != success) return;
    const auto card = watched.find(event.device);
    if (card != watched.end()) report(*card->second, static_cast<int>(event.data));
  }
}

}  // namespace xlaunch
