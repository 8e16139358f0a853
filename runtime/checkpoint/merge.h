#pragma once

#include <filesystem>
#include <optional>

#include "runtime/job/settings/adapter_spec.h"
#include "runtime/tensors/dtype.h"

namespace xlaunch {

// Writes the model in `base` with an adapter added into its weights, a few megabytes at a time.
// `source` is a PEFT adapter or a checkpoint of one; `spec` is what its config
// says. Sums are taken in fp32, over the weights as training held them: quantised, if `spec`
// says so, and expanded again.
void export_merged(const std::filesystem::path& source, const AdapterSpec& spec,
                   const std::filesystem::path& base, const std::filesystem::path& folder,
                   std::optional<DType> dtype, bool overwrite);

}  // namespace xlaunch
