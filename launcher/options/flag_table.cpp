#include "launcher/options/flag_table.h"

#include <vector>

#include "runtime/job/import/accelerate_keys.h"

namespace xlaunch {
namespace {

SettingRow launch_flag(std::string_view name, SettingRow::Peer peer,
                       std::string_view placeholder = "", std::string_view help = "",
                       char letter = 0) {
  SettingRow row = option(name, placeholder, help);
  row.peer = peer;
  row.letter = letter;
  return row;
}

SettingRow accelerate_alias(std::string_view name, std::string_view placeholder,
                            std::string_view of) {
  SettingRow row = launch_flag(name, SettingRow::Peer::accelerate, placeholder);
  row.same_as = of;
  return row;
}

SettingRow refused_flag(std::string_view name, SettingRow::Peer peer, std::string_view why) {
  SettingRow row = launch_flag(name, peer);
  row.refusal = why;
  return row;
}

std::vector<SettingRow> make_launch_flags() {
  using enum SettingRow::Peer;
  constexpr std::string_view no_tpu = "TPUs are not supported; use `accelerate launch` for them";
  constexpr std::string_view no_aws = "SageMaker is not supported; use `accelerate launch` for it";
  constexpr std::string_view no_filter = "use --hostfile with --include or --exclude";

  std::vector<SettingRow> rows = {
      launch_flag("num_processes", accelerate, "N", "workers in the whole job"),
      launch_flag("nproc_per_node", torchrun, "N|auto|cpu|gpu", "workers on this node"),
      launch_flag("cpu", accelerate, "", "use no GPU"),
      launch_flag("multi_gpu", accelerate, "", "use several GPUs"),
      launch_flag("gpu_ids", accelerate, "LIST", "the GPUs to use, among those visible"),
      launch_flag("virtual_local_rank", torchrun, "",
                  "show each worker only its own GPU, as device 0"),
      launch_flag("mixed_precision", accelerate, "no|bf16|fp16|fp8", "the precision to compute in"),
      launch_flag("config_file", accelerate, "FILE", "accelerate's YAML or JSON"),
      launch_flag("module", both, "", "the program is a Python module", 'm'),
      launch_flag("no_python", both, "", "execute the program itself"),
      launch_flag("run_path", torchrun, "", "the program is a Python script"),
      launch_flag("dry_run", none, "", "show each setting with its source, and start nothing"),

      launch_flag("engine", none, "native|none",
                  "native: xlaunch's engine shards a Python script's model"),
      launch_flag("strategy", train, "auto|ddp|zero1|zero2|zero3", "what that engine shards"),
      launch_flag("dp_replicate_size", train, "N", "its groups of ranks that each hold the model"),
      launch_flag("dp_shard_size", train, "N", "its ranks that share one model's state"),
      launch_flag("tp_size", train, "N", "its ranks that split each native layer"),
      launch_flag("ep_size", train, "N", "its ranks that share each native layer's experts"),
      launch_flag("offload_optimizer", train, "cpu|none", "keep its optimizer's state on the host"),
      launch_flag("offload_param", train, "cpu|none", "keep its weights there too; needs zero3"),
      launch_flag("skip_memory_check", train, "", "start it even if its plan does not fit"),

      launch_flag("nnodes", torchrun, "N|MIN:MAX", "nodes in the job"),
      launch_flag("node_rank", torchrun, "N", "this node's place"),
      launch_flag("master_addr", torchrun, "HOST", "node 0's address"),
      launch_flag("master_port", torchrun, "PORT", "29500 on several nodes, any free port on one"),
      accelerate_alias("num_machines", "N", "nnodes"),
      accelerate_alias("machine_rank", "N", "node_rank"),
      accelerate_alias("main_process_ip", "HOST", "master_addr"),
      accelerate_alias("main_process_port", "PORT", "master_port"),
      launch_flag("rdzv_backend", both, "static|c10d|etcd", "c10d and etcd are elastic"),
      launch_flag("rdzv_endpoint", torchrun, "HOST:PORT", "where the nodes meet"),
      launch_flag("rdzv_id", torchrun, "ID", "names the job; nodes of another are turned away"),
      launch_flag("rdzv_conf", both, "K=V,...",
                  "join_timeout, last_call_timeout, keep_alive_interval..."),
      launch_flag("local_addr", torchrun, "HOST",
                  "the address at which other nodes reach this one"),
      launch_flag("standalone", torchrun, "", "one node, on a free port"),
      launch_flag("job_token_file", none, "FILE",
                  "the nodes' secret, instead of ~/.xlaunch/job_token"),
      launch_flag("open_to_anyone", none, "",
                  "do without that secret: whoever reaches the job can join it"),
      launch_flag("ignore_scheduler", none, "",
                  "read no layout from Slurm, mpirun or an outer launcher"),
      launch_flag("hostfile", none, "FILE", "start every `HOST slots=N` of the file over ssh"),
      launch_flag("include", none, "HOSTS", "only these of the hostfile: a@b:0,2"),
      launch_flag("exclude", none, "HOSTS", "all of the hostfile but these"),
      launch_flag("ssh_port", none, "PORT", "ssh's -p"),
      launch_flag("ssh_config", none, "FILE", "ssh's -F"),

      launch_flag("max_restarts", both, "N", "restarts after failures: 3 for train, else 0"),
      launch_flag("hang_timeout", none, "SECONDS",
                  "fail after at least so long without progress; 0 for never"),
      launch_flag("hang_notice", none, "SECONDS",
                  "show where a Python job is stuck after so long: 60; 0 for never"),
      launch_flag("probe", none, "true|false",
                  "follow a Python program; on where the command mentions Python"),
      launch_flag("warm_restarts", none, "true|false",
                  "false keeps no spare processes for --max_restarts"),
      launch_flag("silence_timeout", none, "SECONDS",
                  "fail when no rank prints or beats for so long"),
      launch_flag("monitor_interval", both, "SECONDS", "how often heartbeats are read"),
      launch_flag("shutdown_timeout", torchrun, "SECONDS",
                  "from asking workers to stop to killing them"),
      launch_flag("signals_to_handle", torchrun, "LIST", "the signals that stop the job"),

      launch_flag("log_dir", both, "FOLDER", "where log files and error.json go"),
      launch_flag("redirects", torchrun, "STREAMS",
                  "to files only: 1 out, 2 err, 3 both, or 0:1,1:2", 'r'),
      launch_flag("tee", both, "STREAMS", "to files and the console", 't'),
      launch_flag("log_line_prefix_template", torchrun, "TEXT",
                  "${rank} ${local_rank} ${hostname} ${role_name}"),
      launch_flag("ranks_filter", none, "LIST", "show only these ranks"),
      launch_flag("local_ranks_filter", torchrun, "LIST", "show only these local ranks"),
      launch_flag("duplicate_stdout_filters", torchrun, "LIST",
                  "copy matching lines to filtered_stdout.log"),
      launch_flag("duplicate_stderr_filters", torchrun, "LIST",
                  "copy matching lines to filtered_stderr.log"),
      launch_flag("role", both, "NAME", "the workers' ROLE_NAME"),
      launch_flag("quiet", accelerate, "", "say only what goes wrong", 'q'),

      launch_flag("numa_binding", torchrun, "exclusive|node|socket|core-complex|none",
                  "the CPUs that a worker is bound to; exclusive by default"),
      launch_flag("num_cpu_threads_per_process", accelerate, "N", "each worker's OMP_NUM_THREADS"),
      launch_flag("enable_cpu_affinity", accelerate, "",
                  "let accelerate bind the script's CPUs instead"),
      launch_flag("use_fsdp", accelerate, "", "with accelerate's --fsdp_* flags"),
      launch_flag("use_deepspeed", accelerate, "",
                  "with --deepspeed_config_file, --zero_stage and the like"),
      launch_flag("use_parallelism_config", accelerate, "",
                  "with accelerate's --parallelism_config_* flags"),
      launch_flag("use_megatron_lm", accelerate, "", "with accelerate's --megatron_lm_* flags"),
      launch_flag("debug", accelerate, "", "accelerate's checks of collective operations"),
      launch_flag("help", both, "", "show this text", 'h'),
      launch_flag("version", none, "", "show the version"),

      // These change nothing under the peers either, for a program started as ours are.
      launch_flag("same_network", accelerate),
      launch_flag("main_training_function", accelerate, "NAME"),
      launch_flag("no_tpu_cluster", accelerate),
      launch_flag("start_method", torchrun, "NAME"),
      // Checked by value.
      launch_flag("event_log_handler", torchrun, "NAME"),
      launch_flag("logs_specs", torchrun, "NAME"),
      launch_flag("mpirun_hostfile", accelerate, "FILE"),
      launch_flag("deepspeed_hostfile", accelerate, "FILE"),
      launch_flag("deepspeed_multinode_launcher", accelerate, "NAME"),

      refused_flag("deepspeed_exclusion_filter", accelerate, no_filter),
      refused_flag("deepspeed_inclusion_filter", accelerate, no_filter),
      refused_flag("print_completion", torchrun, "run `xlaunch completion bash`, or zsh"),
      refused_flag("tpu", accelerate, no_tpu),
      refused_flag("tpu_cluster", accelerate, no_tpu),
      refused_flag("tpu_use_sudo", accelerate, no_tpu),
      refused_flag("downcast_bf16", accelerate, no_tpu),
      refused_flag("vm", accelerate, no_tpu),
      refused_flag("env", accelerate, no_tpu),
      refused_flag("aws_access_key_id", accelerate, no_aws),
      refused_flag("aws_secret_access_key", accelerate, no_aws),
  };
  for (const PassedSetting& passed : passed_settings()) {
    const bool is_toggle = passed.form == PassedSetting::Form::toggle;
    rows.push_back(launch_flag(passed.name, accelerate, is_toggle ? "" : "VALUE"));
  }
  return rows;
}

}  // namespace

std::span<const SettingRow> launch_flags() {
  static const std::vector<SettingRow> rows = make_launch_flags();
  return rows;
}

}  // namespace xlaunch
