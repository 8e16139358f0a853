// The part of xlaunch that needs LibTorch. The launcher starts it; people do not.
//   xlaunch-worker train
//   xlaunch-worker rescue JOB ATTEMPT NODES
//   xlaunch-worker generate
//   xlaunch-worker eval text|json GGUF
//   xlaunch-worker test
//   xlaunch-worker export CHECKPOINT OUT auto|fp32|bf16|fp16 keep|overwrite [BASE]

#include <dlfcn.h>

#include <csignal>
#include <string>
#include <vector>

#include "apps/worker/collective_check.h"
#include "apps/worker/evaluation.h"
#include "apps/worker/generation.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/machine/cuda.h"
#include "env/worker/spare_wait.h"
#include "runtime/agent/core.h"
#include "runtime/agent/tensor_memory.h"
#include "runtime/checkpoint/export.h"
#include "runtime/checkpoint/merge.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/adapter/packed_base.h"
#include "runtime/snapshot/rescue.h"
#include "runtime/train/trainer.h"
#include "xlaunch/plugin.h"

namespace xlaunch {
namespace {

[[noreturn]] void refuse_plugin(const std::string& path, std::string_view fault) {
  exit_worker(fmt::format("XLAUNCH_PLUGIN={:?} {}", path, fault), refusal_status);
}

// Lets the library that XLAUNCH_PLUGIN names, if any, change the options.
void apply_plugin(AgentOptions& options) {
  const std::string path = get_variable("XLAUNCH_PLUGIN").value_or("");
  if (path.empty()) return;
  // Never closed, since LibTorch keeps what it registers. A bare name would be searched for.
  void* library = ::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    refuse_plugin(path, fmt::format("cannot be loaded ({}); name a shared library", ::dlerror()));
  }
  void* configure = ::dlsym(library, "xlaunch_configure");
  if (configure == nullptr) {
    refuse_plugin(path, "lacks xlaunch_configure; define it as <xlaunch/plugin.h> declares it");
  }
  reinterpret_cast<decltype(&xlaunch_configure)>(configure)(options);
}

// Given a base, merges into it the adapter that the settings describe.
int run_export(const std::vector<std::string>& arguments) {
  const auto dtype = dtype_named(arguments[3]);
  const bool overwrite = arguments[4] == "overwrite";
  if (arguments.size() == 5) {
    export_checkpoint(arguments[1], arguments[2], dtype, overwrite);
  } else {
    const JobSpec job = make_job_spec(JobSettings::from_environment(), DataNeed::optional);
    const fs::path adapter = find_adapter_to_merge(arguments[1]);
    // The launcher took the settings from a checkpoint that it could not know to be damaged.
    const auto config_of = [](const fs::path& folder) {
      return MappedFile(folder / adapter_config_file);
    };
    if (config_of(adapter).bytes() != config_of(job.adapter.path).bytes()) {
      refuse("{} has other settings than {}; name the one to merge", adapter.string(),
             job.adapter.path);
    }
    check_packed_base(read_model_config(fs::path(arguments[5]) / "config.json"), job);
    export_merged(adapter, job.adapter, arguments[5], arguments[2], dtype, overwrite);
  }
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
  if (arguments == std::vector<std::string>{"generate"} && inputs) {
    keep_tensors_in_arena();
    const JobSpec job = make_job_spec(JobSettings::from_environment(), DataNeed::optional);
    const GenerationSpec spec = GenerationSpec::from_environment();
    return run_worker(
        [&](Agent& agent) { return generate(agent, job, spec, Inputs::parse(*inputs)); },
        options_with(job.collective_timeout_seconds));
  }
  if (arguments.size() == 3 && arguments[0] == "eval" && inputs) {
    keep_tensors_in_arena();
    const JobSpec job = make_job_spec(JobSettings::from_environment(), DataNeed::optional);
    return run_worker(
        [&](Agent& agent) {
          return evaluate_model(agent, job, Inputs::parse(*inputs), arguments[1] == "json",
                                arguments[2]);
        },
        options_with(job.collective_timeout_seconds));
  }
  if (arguments.size() == 4 && arguments[0] == "rescue" && inputs) {
    rescue_snapshot(Vault::inherit().value(), make_job_spec(JobSettings::from_environment()),
                    Inputs::parse(*inputs),
                    {arguments[1], std::stoll(arguments[2]), std::stoll(arguments[3])});
    return 0;
  }
  if (arguments != std::vector<std::string>{"train"} || !inputs) {
    refuse("this program is started by `xlaunch train`; run that instead");
  }
  wait_if_spare();
  // A reader of the output that goes away must not take the training with it.
  std::signal(SIGPIPE, SIG_IGN);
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
