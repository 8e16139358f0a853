#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "env/base/json.h"

namespace xlaunch {

// The sections of the report of `xlaunch env`. None throws for what it finds: a part that is
// broken has an "error", and one that is absent is null.

Json describe_system();
Json describe_cpus();
Json describe_memory();
Json describe_network();
Json describe_scheduler();
Json describe_variables();
// The driver, the GPUs and the links between them, from NVML.
Json describe_nvidia();
// "12.2" for 12020.
std::string cuda_version(int number);
// Whether the loader finds every library of the worker, which is not run.
Json describe_libtorch(const std::filesystem::path& worker, std::string_view version);
// The interpreter and its torch, which is not imported.
Json describe_python(const std::string& python);

// Hides the value of a secret variable or setting, and the credentials in any address.
std::string mask_secrets(std::string_view name, std::string value);

}  // namespace xlaunch
