#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace xlaunch::kernels::cpu {

// Highway's names for the compiled instruction sets that this machine runs. Kernels use the first.
std::vector<std::string> instruction_sets();

// Makes kernels use another of them, for tests and comparisons. Call it while none is running.
void use_instruction_set(std::string_view name);

}  // namespace xlaunch::kernels::cpu
