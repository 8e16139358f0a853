#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace xlaunch::hub {

struct HubSettings {
  std::string endpoint;  // without a final slash
  std::string token;     // never printed
  std::filesystem::path cache;
  // What forbids the network, such as "HF_HUB_OFFLINE"; empty if nothing does.
  std::string offline_because;
  std::chrono::milliseconds metadata_timeout{10'000};
  std::chrono::milliseconds stall_timeout{10'000};
  std::chrono::milliseconds first_back_off{250};

  // huggingface_hub's variables and defaults.
  static HubSettings from_environment();
};

}  // namespace xlaunch::hub
