#include "env/machine/machine.h"

#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <limits>

#include "env/machine/cgroup.h"
#include "env/machine/devices.h"

namespace xlaunch {

std::string host_name() {
  utsname names{};
  ::uname(&names);
  return names.nodename;
}

bool cpu_has_bf16() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16") != 0;
#elif defined(HWCAP2_BF16)
  return (::getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#else
  return false;
#endif
}

int64_t available_memory_bytes() {
  const auto kibibytes = read_counter("/proc/meminfo", "MemAvailable:");
  const int64_t machine = kibibytes ? *kibibytes * 1024 : std::numeric_limits<int64_t>::max();
  return std::min(machine, Cgroup().memory_headroom().value_or(machine));
}

int64_t resident_memory_bytes() {
  return read_counter("/proc/self/status", "VmRSS:").value_or(0) * 1024;
}

int64_t peak_memory_bytes() {
  return read_counter("/proc/self/status", "VmHWM:").value_or(0) * 1024;
}

int64_t largest_file_bytes() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  return static_cast<int64_t>(std::min(limit.rlim_cur, rlim_t{1} << 60));
}

double seconds_since_epoch() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::optional<int64_t> read_counter(const std::filesystem::path& file, std::string_view label) {
  const auto content = read_kernel_file(file);
  if (!content) return std::nullopt;
  const size_t found = ("\n" + *content).find("\n" + std::string(label));
  if (found == std::string::npos) return std::nullopt;
  return std::strtoll(content->c_str() + found + label.size(), nullptr, 10);
}

}  // namespace xlaunch
