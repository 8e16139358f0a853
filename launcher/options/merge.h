#pragma once

#include <filesystem>
#include <optional>

#include "runtime/job/settings/setting.h"

namespace xlaunch {

struct MergedSettings {
  // Under torchrun's name where the peers have one each.
  Settings settings;
  std::optional<std::filesystem::path> config_file;
  bool as_accelerate = false;
};

// Lays flags over PET_* variables over accelerate's file, and announces each override.
MergedSettings merge_settings(const Settings& flags);

}  // namespace xlaunch
