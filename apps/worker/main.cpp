// The part of xlaunch that needs LibTorch. The launcher starts it; people do not.
//   xlaunch-worker train
//   xlaunch-worker test
//   xlaunch-worker export CHECKPOINT OUT auto|fp32|bf16|fp16 keep|overwrite

#include <string>
#include <vector>

#include "apps/worker/collective_check.h"
#include "env/error.h"
#include "env/text.h"
#include "runtime/agent/tensor_memory.h"
#include "runtime/checkpoint/export.h"
#include "runtime/train/trainer.h"

namespace xlaunch {
namespace {

int run(const std::vector<std::string>& arguments) {
  if (arguments.size() == 5 && arguments[0] == "export") {
    export_checkpoint(arguments[1], arguments[2], dtype_named(arguments[3]),
                      arguments[4] == "overwrite");
    fmt::print("{}\n", arguments[2]);
    return 0;
  }
  if (arguments == std::vector<std::string>{"test"}) {
    const JobSpec job = make_job_spec(JobSettings::from_environment(), DataNeed::optional);
    // The launcher's watchdog goes first, because it can tell which rank is stuck.
    return run_worker([&](Agent& agent) { return check_collectives(agent, job); },
                      {.timeout = std::chrono::seconds(2 * job.collective_timeout_seconds)});
  }
  const auto inputs = get_variable(inputs_variable);
  if (arguments != std::vector<std::string>{"train"} || !inputs) {
    refuse("this program is started by `xlaunch train`; run that instead");
  }
  keep_tensors_in_arena();
  const JobSpec job = make_job_spec(JobSettings::from_environment());
  return run_worker([&](Agent& agent) { return train(agent, job, Inputs::parse(*inputs)); },
                    {.timeout = std::chrono::seconds(job.collective_timeout_seconds)});
}

}  // namespace
}  // namespace xlaunch

int main(int argc, char** argv) {
  return xlaunch::run_main([&] { return xlaunch::run({argv + 1, argv + argc}); });
}
