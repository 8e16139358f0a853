#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

namespace xlaunch::hub {

struct HubSettings {
  std::string endpoint;              // without a final slash
  std::string token;                 // never printed
  std::filesystem::path token_file;  // if the token came from there
  std::filesystem::path cache;
  // What forbids the network, such as "HF_HUB_OFFLINE"; empty if nothing does.
  std::string offline_because;
  std::chrono::milliseconds metadata_timeout{10'000};
  std::chrono::milliseconds stall_timeout{10'000};
  std::chrono::milliseconds first_back_off{250};

  // huggingface_hub's variables and defaults.
  static HubSettings from_environment();
  static std::filesystem::path cache_from_environment();
};

// Without spaces or odd characters, so that it can stand in a header.
bool is_plain_token(std::string_view token);

}  // namespace xlaunch::hub
