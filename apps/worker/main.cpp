// The part of xlaunch that needs LibTorch. The launcher starts it; people do not.
//   xlaunch-worker train
//   xlaunch-worker test
//   xlaunch-worker export CHECKPOINT OUT auto|fp32|bf16|fp16 keep|overwrite [BASE]

#include <string>
#include <vector>

#include "apps/worker/collective_check.h"
#include "apps/worker/plugin.h"
#include "env/cuda.h"
#include "env/error.h"
#include "env/text.h"
#include "env/visible.h"
#include "runtime/agent/tensor_memory.h"
#include "runtime/checkpoint/export.h"
#include "runtime/checkpoint/merge.h"
#include "runtime/train/trainer.h"

namespace xlaunch {
namespace {

// Given a base, merges into it the adapter that the settings describe.
int run_export(const std::vector<std::string>& arguments) {
  const auto dtype = dtype_named(arguments[3]);
  const bool overwrite = arguments[4] == "overwrite";
  if (arguments.size() == 5) {
    export_checkpoint(arguments[1], arguments[2], dtype, overwrite);
  } else {
    const JobSpec job = make_job_spec(JobSettings::from_environment(), DataNeed::optional);
    export_merged(arguments[1], job.adapter, arguments[5], arguments[2], dtype, overwrite);
  }
  print_path(arguments[2]);
  return 0;
}

AgentOptions options_with(int64_t timeout_seconds) {
  const bool on_gpu = get_variable(device_variable) == "cuda";
  AgentOptions options{.device_type = on_gpu ? c10::DeviceType::CUDA : c10::DeviceType::CPU,
                       .timeout = std::chrono::seconds(timeout_seconds)};
  apply_plugin(options);
  return options;
}

int run(const std::vector<std::string>& arguments) {
  if ((arguments.size() == 5 || arguments.size() == 6) && arguments[0] == "export") {
    return run_export(arguments);
  }
  if (arguments == std::vector<std::string>{"test"}) {
    const JobSpec job = make_job_spec(JobSettings::from_environment(), DataNeed::optional);
    // The launcher's watchdog goes first, because it can tell which rank is stuck.
    return run_worker([&](Agent& agent) { return check_collectives(agent, job); },
                      options_with(2 * job.collective_timeout_seconds));
  }
  const auto inputs = get_variable(inputs_variable);
  if (arguments != std::vector<std::string>{"train"} || !inputs) {
    refuse("this program is started by `xlaunch train`; run that instead");
  }
  keep_tensors_in_arena();
  const JobSpec job = make_job_spec(JobSettings::from_environment());
  return run_worker([&](Agent& agent) { return train(agent, job, Inputs::parse(*inputs)); },
                    options_with(job.collective_timeout_seconds));
}

}  // namespace
}  // namespace xlaunch

int main(int argc, char** argv) {
  return xlaunch::run_main([&] { return xlaunch::run({argv + 1, argv + argc}); });
}
