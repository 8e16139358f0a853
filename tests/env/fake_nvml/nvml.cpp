// Stands in for NVIDIA's driver: three V100s, of which the first two share NVLink and the last is
// in use. FAKE_NVML=mismatch or crash makes it as broken as drivers get.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

struct Device {
  int index;
};

Device devices[] = {{0}, {1}, {2}};

template <class T>
int give(T* target, T value) {
  *target = value;
  return 0;
}

int give_text(char* target, unsigned size, const char* text) {
  std::snprintf(target, size, "%s", text);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() {
  const char* variable = std::getenv("FAKE_NVML");
  const std::string_view mode = variable != nullptr ? variable : "";
  if (mode == "crash") std::abort();
  return mode == "mismatch" ? 18 : 0;
}

const char* nvmlErrorString(int) {
  return "Driver/library version mismatch";
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return give_text(text, size, "535.104.05");
}

int nvmlSystemGetCudaDriverVersion(int* version) {
  return give(version, 12020);
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  return give(count, 3U);
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  return give(device, &devices[index]);
}

int nvmlDeviceGetName(Device*, char* text, unsigned size) {
  return give_text(text, size, "Tesla V100-SXM2-32GB");
}

int nvmlDeviceGetMemoryInfo(Device* device, uint64_t* total_free_used) {
  total_free_used[0] = uint64_t{32} << 30;
  total_free_used[2] = device->index == 2 ? uint64_t{20} << 30 : 0;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(Device*, int* major, int* minor) {
  return give(major, 7) + give(minor, 0);
}

int nvmlDeviceGetP2PStatus(Device* first, Device* second, int, int* status) {
  return give(status, first->index + second->index == 1 ? 0 : 5);
}

int nvmlDeviceGetTopologyCommonAncestor(Device*, Device*, int* level) {
  return give(level, 50);
}
}
// NOLINTEND(readability-identifier-naming)
