#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/formats/safetensors.h"

namespace xlaunch {

// Finds the tensors of a state dict that torch.save wrote, in its zip format or the older one.
// `content` is all of `file`, and its elements are not touched. Nothing in it is run; a file that
// holds other objects than tensors and plain values is refused.
StoredTensors find_pickled_tensors(std::string_view content, const std::filesystem::path& file);

}  // namespace xlaunch
