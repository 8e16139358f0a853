#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "launcher/options/accelerate_env.h"
#include "launcher/options/flags.h"

namespace xlaunch {
namespace {

using enum Flag::Peer;

constexpr Flag alias(std::string_view name, std::string_view value_name, std::string_view of) {
  return {.name = name, .peer = accelerate, .value_name = value_name, .same_as = of};
}

constexpr Flag refused(std::string_view name, Flag::Peer peer, std::string_view why) {
  return {.name = name, .peer = peer, .refusal = why};
}

constexpr std::string_view no_tpu = "TPUs are not supported; use `accelerate launch` for them";
constexpr std::string_view no_aws = "SageMaker is not supported; use `accelerate launch` for it";
constexpr std::string_view no_filter = "use --hostfile with --include or --exclude";

constexpr Flag own_flags[] = {
    {"num_processes", accelerate, "N", "workers in the whole job"},
    {"nproc_per_node", torchrun, "N|auto|cpu|gpu", "workers on this node"},
    {"cpu", accelerate, "", "use no GPU"},
    {"multi_gpu", accelerate, "", "use several GPUs"},
    {"gpu_ids", accelerate, "LIST", "the GPUs to use, among those visible"},
    {"virtual_local_rank", torchrun, "", "show each worker only its own GPU, as device 0"},
    {"mixed_precision", accelerate, "no|bf16|fp16|fp8", "the precision to compute in"},
    {"config_file", accelerate, "FILE", "accelerate's YAML or JSON"},
    {"module", both, "", "the program is a Python module", 'm'},
    {"no_python", both, "", "execute the program itself"},
    {"run_path", torchrun, "", "the program is a Python script"},
    {"dry_run", xlaunch, "", "show each setting with its source, and start nothing"},

    {"nnodes", torchrun, "N|MIN:MAX", "nodes in the job"},
    {"node_rank", torchrun, "N", "this node's place"},
    {"master_addr", torchrun, "HOST", "node 0's address"},
    {"master_port", torchrun, "PORT", "29500 on several nodes, any free port on one"},
    alias("num_machines", "N", "nnodes"),
    alias("machine_rank", "N", "node_rank"),
    alias("main_process_ip", "HOST", "master_addr"),
    alias("main_process_port", "PORT", "master_port"),
    {"rdzv_backend", both, "static|c10d|etcd", "c10d and etcd are elastic"},
    {"rdzv_endpoint", torchrun, "HOST:PORT", "where the nodes meet"},
    {"rdzv_id", torchrun, "ID", "names the job; nodes of another are turned away"},
    {"rdzv_conf", both, "K=V,...", "join_timeout, last_call_timeout, keep_alive_interval..."},
    {"local_addr", torchrun, "HOST", "the address at which other nodes reach this one"},
    {"standalone", torchrun, "", "one node, on a free port"},
    {"job_token_file", xlaunch, "FILE", "the nodes' secret, instead of ~/.xlaunch/job_token"},
    {"open_to_anyone", xlaunch, "", "do without that secret: whoever reaches the job can join it"},
    {"ignore_scheduler", xlaunch, "", "read no layout from Slurm, mpirun or an outer launcher"},
    {"hostfile", xlaunch, "FILE", "start every `HOST slots=N` of the file over ssh"},
    {"include", xlaunch, "HOSTS", "only these of the hostfile: a@b:0,2"},
    {"exclude", xlaunch, "HOSTS", "all of the hostfile but these"},
    {"ssh_port", xlaunch, "PORT", "ssh's -p"},
    {"ssh_config", xlaunch, "FILE", "ssh's -F"},

    {"max_restarts", both, "N", "restarts after failures: 3 for train, else 0"},
    {"hang_timeout", xlaunch, "SECONDS", "the shortest limit between heartbeats; 0 for none"},
    {"silence_timeout", xlaunch, "SECONDS", "fail when no rank prints or beats for so long"},
    {"monitor_interval", both, "SECONDS", "how often heartbeats are read"},
    {"shutdown_timeout", torchrun, "SECONDS", "from asking workers to stop to killing them"},
    {"signals_to_handle", torchrun, "LIST", "the signals that stop the job"},

    {"log_dir", both, "FOLDER", "where log files and error.json go"},
    {"redirects", torchrun, "STREAMS", "to files only: 1 out, 2 err, 3 both, or 0:1,1:2", 'r'},
    {"tee", both, "STREAMS", "to files and the console", 't'},
    {"log_line_prefix_template", torchrun, "TEXT",
     "${rank} ${local_rank} ${hostname} ${role_name}"},
    {"ranks_filter", xlaunch, "LIST", "show only these ranks"},
    {"local_ranks_filter", torchrun, "LIST", "show only these local ranks"},
    {"duplicate_stdout_filters", torchrun, "LIST", "copy matching lines to filtered_stdout.log"},
    {"duplicate_stderr_filters", torchrun, "LIST", "copy matching lines to filtered_stderr.log"},
    {"role", both, "NAME", "the workers' ROLE_NAME"},
    {"quiet", accelerate, "", "say only what goes wrong", 'q'},

    {"numa_binding", torchrun, "exclusive|node|socket|core-complex|none",
     "the CPUs that a worker is bound to; exclusive by default"},
    {"num_cpu_threads_per_process", accelerate, "N", "each worker's OMP_NUM_THREADS"},
    {"enable_cpu_affinity", accelerate, "", "let accelerate bind the script's CPUs instead"},
    {"use_fsdp", accelerate, "", "with accelerate's --fsdp_* flags"},
    {"use_deepspeed", accelerate, "", "with --deepspeed_config_file, --zero_stage and the like"},
    {"use_parallelism_config", accelerate, "", "with accelerate's --parallelism_config_* flags"},
    {"use_megatron_lm", accelerate, "", "with accelerate's --megatron_lm_* flags"},
    {"debug", accelerate, "", "accelerate's checks of collective operations"},
    {"help", both, "", "show this text", 'h'},
    {"version", xlaunch, "", "show the version"},

    // These change nothing under the peers either, for a program started as ours are.
    {"same_network", accelerate},
    {"main_training_function", accelerate, "NAME"},
    {"no_tpu_cluster", accelerate},
    {"start_method", torchrun, "NAME"},
    // Checked by value.
    {"event_log_handler", torchrun, "NAME"},
    {"logs_specs", torchrun, "NAME"},
    {"mpirun_hostfile", accelerate, "FILE"},
    {"deepspeed_hostfile", accelerate, "FILE"},
    {"deepspeed_multinode_launcher", accelerate, "NAME"},

    refused("deepspeed_exclusion_filter", accelerate, no_filter),
    refused("deepspeed_inclusion_filter", accelerate, no_filter),
    refused("print_completion", torchrun, "run `xlaunch completion bash`, or zsh"),
    refused("tpu", accelerate, no_tpu),
    refused("tpu_cluster", accelerate, no_tpu),
    refused("tpu_use_sudo", accelerate, no_tpu),
    refused("downcast_bf16", accelerate, no_tpu),
    refused("vm", accelerate, no_tpu),
    refused("env", accelerate, no_tpu),
    refused("aws_access_key_id", accelerate, no_aws),
    refused("aws_secret_access_key", accelerate, no_aws),
};

}  // namespace

std::span<const Flag> launch_flags() {
  static const std::vector<Flag> flags = [] {
    std::vector<Flag> all(std::begin(own_flags), std::end(own_flags));
    for (const PassedSetting& passed : passed_settings()) {
      const bool is_switch = passed.form == PassedSetting::Form::toggle;
      all.push_back({passed.name, accelerate, is_switch ? "" : "VALUE"});
    }
    return all;
  }();
  return flags;
}

const Flag* find_launch_flag(std::string_view name) {
  const auto flags = launch_flags();
  const auto found = std::ranges::find(flags, name, &Flag::name);
  return found == flags.end() ? nullptr : &*found;
}

std::string launch_flags_help() {
  std::string text;
  for (const Flag& flag : launch_flags()) {
    if (flag.help.empty() && flag.same_as.empty()) continue;
    const std::string letter = flag.letter != 0 ? fmt::format("-{}, ", flag.letter) : "";
    std::string usage = fmt::format("  {}--{} {}", letter, flag.name, flag.value_name);
    constexpr size_t column = 37;
    if (usage.size() > column) text += std::exchange(usage, "") + "\n";
    text += fmt::format("{:<{}} {}{}{}\n", usage, column, flag.help,
                        flag.same_as.empty() ? "" : "--", flag.same_as);
  }
  return text;
}

}  // namespace xlaunch
