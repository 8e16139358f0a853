#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace xlaunch {

// What NVIDIA's driver says through NVML. A number that it does not tell is -1: containers and
// consumer cards withhold many, and that is no fault.

struct GpuProcess {
  // In the host's pid namespace, which may not be a container's.
  int pid = 0;
  int64_t used_bytes = -1;
};

// A card, or a MIG instance of one.
struct Gpu {
  // The card's, as nvidia-smi counts.
  int index = 0;
  bool is_instance = false;
  std::string name;
  std::string uuid;
  // 86 for compute capability 8.6.
  int capability = -1;
  int64_t memory_bytes = -1;
  int64_t free_bytes = -1;
  int utilization_percent = -1;
  // Uncorrected, since the driver was loaded.
  int64_t ecc_errors = -1;
  std::vector<GpuProcess> processes;
  std::vector<int> near_cpus;
  int nvlinks = -1;
  // `fault` says why no work can run on it, and `weakness` what is wrong although work can. Each is
  // empty, or completes a sentence that begins with label().
  std::string fault;
  std::string weakness;

  // Only with Links::included.
  int pcie_lanes = -1;
  // To each card: the path in the words of `nvidia-smi topo -m`, and whether it can write there.
  std::vector<std::string> links;
  std::vector<bool> peer_to_peer;

  // "GPU 1 (NVIDIA H100 80GB HBM3)"
  std::string label() const;
  bool has_bf16() const { return capability < 0 || capability >= 80; }
};

struct GpuSurvey {
  bool has_library = false;
  // Why the library gave no answer.
  std::string error;
  std::string driver;
  // The newest CUDA that the driver runs: 12020 for 12.2.
  int driver_cuda = -1;
  // Those that this process may open.
  std::vector<Gpu> cards;
  std::vector<Gpu> instances;
};

enum class Links { left_out, included };

// These two load the driver's library into this process, and may block for as long as it does.

GpuSurvey ask_nvml(Links links);

// Calls `report` with each Xid error of these cards from now on. Returns only if no more can come.
void listen_for_xids(const std::vector<Gpu>& cards,
                     const std::function<void(const Gpu& card, int xid)>& report);

// The share of the last moments in which the card ran any kernel, as nvidia-smi shows it. Empty if
// the driver does not tell, as for a card in MIG mode. Loads NVML into this process.
std::optional<double> gpu_utilization(const std::string& uuid);

}  // namespace xlaunch
