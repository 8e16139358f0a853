#include <dlfcn.h>

#include <array>
#include <nlohmann/json.hpp>

#include "env/devices.h"
#include "env/error.h"
#include "env/report/probe.h"
#include "env/report/sections.h"

namespace xlaunch {
namespace {

// NVML comes with the driver, and its header only with the toolkit. Its functions return 0 for
// success, and take pointers and 32-bit numbers.
class Nvml {
 public:
  using Device = void*;

  explicit Nvml(void* library) : library_(library) {}

  template <class... Args>
  int call(const char* name, Args... args) const {
    constexpr int function_not_found = 13;
    auto* function = reinterpret_cast<int (*)(Args...)>(::dlsym(library_, name));
    return function != nullptr ? function(args...) : function_not_found;
  }

  // The value that the function stores through its last argument; null if it fails.
  template <class... Args>
  Json number(const char* name, Args... args) const {
    int value = 0;
    return call(name, args..., &value) == 0 ? Json(value) : Json();
  }

  template <class... Args>
  Json text(const char* name, Args... args) const {
    std::array<char, 128> value{};
    const int status = call(name, args..., value.data(), static_cast<unsigned>(value.size() - 1));
    return status == 0 ? Json(value.data()) : Json();
  }

  std::string explain(int status) const {
    auto* function = reinterpret_cast<const char* (*)(int)>(::dlsym(library_, "nvmlErrorString"));
    return function != nullptr ? function(status) : fmt::format("NVML error {}", status);
  }

 private:
  void* library_;
};

Json describe_gpu(const Nvml& nvml, Nvml::Device device) {
  struct {
    uint64_t total, free, used;
  } memory{};
  const bool has_memory = nvml.call("nvmlDeviceGetMemoryInfo", device, &memory) == 0;
  int major = 0;
  int minor = 0;
  const bool has_capability =
      nvml.call("nvmlDeviceGetCudaComputeCapability", device, &major, &minor) == 0;
  return {{"name", nvml.text("nvmlDeviceGetName", device)},
          {"memory_bytes", has_memory ? Json(memory.total) : Json()},
          {"free_bytes", has_memory ? Json(memory.free) : Json()},
          {"capability", has_capability ? Json(fmt::format("{}.{}", major, minor)) : Json()},
          {"bf16", has_capability ? Json(major >= 8) : Json()},
          {"pcie_lanes", nvml.number("nvmlDeviceGetCurrPcieLinkWidth", device)}};
}

// In the words of `nvidia-smi topo -m`.
Json describe_link(const Nvml& nvml, Nvml::Device from, Nvml::Device to) {
  constexpr int nvlink_capability = 2;
  constexpr std::array paths{"PIX", "PIX", "PXB", "PHB", "NODE", "SYS"};
  if (from == to) return "X";
  if (nvml.number("nvmlDeviceGetP2PStatus", from, to, nvlink_capability) == 0) return "NV";
  const Json level = nvml.number("nvmlDeviceGetTopologyCommonAncestor", from, to);
  const size_t path = level.is_null() ? paths.size() : level.get<size_t>() / 10;
  return path < paths.size() ? paths[path] : "?";
}

Json ask_nvml() {
  void* library = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) {
    const std::string cause = ::dlerror();
    const bool is_absent = cause.find("No such file") != std::string::npos;
    return is_absent && visible_gpus().empty() ? Json() : Json{{"error", cause}};
  }
  const Nvml nvml(library);
  if (const int status = nvml.call("nvmlInit_v2"); status != 0) {
    return {{"error", nvml.explain(status)}};
  }

  Json report{{"driver", nvml.text("nvmlSystemGetDriverVersion")},
              {"driver_cuda", nullptr},
              {"visible", visible_gpus()},
              {"gpus", Json::array()}};
  if (int cuda = 0; nvml.call("nvmlSystemGetCudaDriverVersion", &cuda) == 0) {
    report["driver_cuda"] = fmt::format("{}.{}", cuda / 1000, cuda % 1000 / 10);
  }
  unsigned count = 0;
  nvml.call("nvmlDeviceGetCount_v2", &count);
  std::vector<Nvml::Device> devices;
  for (unsigned index = 0; index < count; ++index) {
    Nvml::Device device = nullptr;
    if (const int status = nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &device);
        status != 0) {
      report["error"] = fmt::format("GPU {}: {}", index, nvml.explain(status));
    } else {
      devices.push_back(device);
    }
  }
  for (Nvml::Device device : devices) {
    Json gpu = describe_gpu(nvml, device);
    for (Nvml::Device peer : devices) gpu["links"].push_back(describe_link(nvml, device, peer));
    report["gpus"].push_back(gpu);
  }
  return report;
}

}  // namespace

Json describe_nvidia() {
  const Probe probe = Probe::run([] { fmt::print("\n{}", ask_nvml().dump()); });
  if (!probe.failure.empty()) return {{"error", "NVML: " + probe.failure}};
  // The library may have printed warnings of its own before the answer's line.
  const Json report = Json::parse(probe.output.substr(probe.output.rfind('\n') + 1), nullptr,
                                  /*allow_exceptions=*/false);
  return report.is_discarded() ? Json{{"error", "NVML: gave no answer"}} : report;
}

}  // namespace xlaunch
