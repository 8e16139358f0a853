#pragma once

#include <optional>
#include <string>

namespace xlaunch {

// The share of the last moments in which the card ran any kernel, as nvidia-smi shows it. Empty if
// the driver does not tell, as for a card in MIG mode. Loads NVML into this process.
std::optional<double> gpu_utilization(const std::string& uuid);

}  // namespace xlaunch
