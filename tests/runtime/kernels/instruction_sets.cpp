#include "tests/runtime/kernels/instruction_sets.h"

#include <hwy/targets.h>

#include "env/base/error.h"

namespace xlaunch::kernels::cpu {
namespace {

// Asked once, because Highway reports only the chosen target after use_instruction_set().
const std::vector<int64_t>& runnable_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const int64_t target : runnable_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void use_instruction_set(std::string_view name) {
  for (const int64_t target : runnable_targets()) {
    if (name == hwy::TargetName(target)) return hwy::SetSupportedTargetsForTest(target);
  }
  fail("this machine does not run the instruction set {}", name);
}

}  // namespace xlaunch::kernels::cpu
