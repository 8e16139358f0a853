#include "launcher/cluster/scheduler.h"

#include <algorithm>
#include <limits>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/devices.h"
#include "launcher/cluster/slurm.h"
#include "launcher/options/merge.h"
#include "launcher/options/rendezvous_options.h"

namespace xlaunch {
namespace {

using Origin = Setting::Origin;

constexpr int unlimited = std::numeric_limits<int>::max();

[[noreturn]] void contradict(const Setting& setting, std::string_view fact) {
  setting.reject(fmt::format("contradicts {}; drop it, or add --ignore_scheduler", fact));
}

std::string describe_size(const Tasks& tasks) {
  return fmt::format("{}, which has started {} task(s) ({})", tasks.starter, tasks.place.world_size,
                     tasks.size.quoted());
}

bool gives_size(const Settings& settings) {
  return settings.contains("nnodes") || settings.contains("nproc_per_node") ||
         settings.contains("num_processes") || is_switched_on(settings, "standalone");
}

int most_nodes(const Settings& settings) {
  const Setting* nodes = find_setting(settings, "nnodes");
  return nodes == nullptr || is_switched_on(settings, "standalone") ? 1 : node_range(*nodes).second;
}

bool has_fixed_ranks(const Settings& settings) {
  const Setting* backend = find_setting(settings, "rdzv_backend");
  return backend == nullptr || to_lower(backend->value) == "static";
}

// Whether the settings can hold without the scheduler's help. They cannot if the tasks would wait
// for each other in vain, or would each train alone. `tasks` is empty if they could not be read.
bool can_stand_alone(const Settings& settings, const std::optional<Tasks>& tasks,
                     Workload workload) {
  if (tasks && tasks->place.world_size == 1) return true;
  // As in a sweep. Jobs that share an output folder after all are stopped by its lock.
  if (is_switched_on(settings, "standalone")) return true;
  const int nodes = most_nodes(settings);
  if (nodes == 1) return workload == Workload::program && gives_size(settings);

  // The tasks are meant as ranks, not as the launchers of so few nodes.
  if (tasks && tasks->place.local_world_size > 1 && tasks->place.world_size > nodes &&
      workload == Workload::native) {
    return false;
  }
  const Setting* rank = find_setting(settings, "node_rank");
  const bool has_own_rank = rank != nullptr && rank->origin != Origin::accelerate_file;
  const bool can_meet = settings.contains("master_addr") || settings.contains("rdzv_endpoint") ||
                        (tasks && tasks->place.node_count == 1);
  return can_meet && (has_own_rank || !has_fixed_ranks(settings));
}

// The innermost starter counts. Those around it must have started its ranks or its nodes, or else
// one of the two would silently be taken for several jobs.
std::optional<Tasks> find_tasks(const Settings& settings, Workload workload) {
  // torchrun too launches anew inside another launcher's worker.
  if (workload == Workload::program && get_variable("TORCHELASTIC_RUN_ID")) return std::nullopt;
  // Ray's daemons pass on the variables of whatever started them.
  std::optional<Tasks> outer;
  if (!is_under_ray()) outer = find_mpirun_tasks();
  if (!is_under_ray() && !outer) outer = find_srun_tasks();

  if (workload == Workload::program) return outer;
  // In Kubeflow's PyTorchJob and its like, RANK and WORLD_SIZE describe the nodes.
  const bool has_local_rank = get_variable("LOCAL_RANK").has_value();
  if (!has_local_rank && settings.contains("nnodes")) return outer;
  // A batch script may export the size, and leave the ranks to srun.
  const auto size = find_variable("WORLD_SIZE");
  if (size && outer && !get_variable("RANK")) {
    const bool are_ranks = outer->place.world_size > outer->place.node_count;
    if (are_ranks && size->value != outer->size.value) contradict(*size, describe_size(*outer));
    return outer;
  }
  // Or it exports half of the pair for its own use, and gives xlaunch the size.
  const auto rank = find_variable("RANK");
  if (rank.has_value() != size.has_value() && !has_local_rank && gives_size(settings)) {
    if (const Setting& lone = size ? *size : *rank; lone.value != "0") {
      notice("WARNING: {} is not read without {}", lone.quoted(), size ? "RANK" : "WORLD_SIZE");
    }
    return outer;
  }
  std::optional<Tasks> inner = find_launcher_tasks();
  if (!inner) return outer;
  if (!outer || outer->place.world_size == 1) {
    return inner->place.world_size > 1 || has_local_rank ? inner : outer;
  }
  if (inner->place.world_size == outer->place.world_size) {
    if (inner->starter == "torchrun") return inner;
    if (inner->place.rank != outer->place.rank) contradict(inner->rank, outer->rank.quoted());
    return outer;
  }
  if (inner->place.world_size < outer->place.world_size ||
      (inner->knows_nodes && inner->place.node_count != outer->place.world_size)) {
    contradict(inner->size, describe_size(*outer));
  }
  return inner;
}

bool is_one_rank(const Tasks& tasks, const Settings& settings) {
  const bool is_alone_on_node = tasks.place.world_size == tasks.place.node_count;
  if (tasks.starter == "srun") return !is_alone_on_node;
  if (tasks.starter != "mpirun" || !is_alone_on_node) return true;
  const int nodes = most_nodes(settings);
  return !settings.contains("nproc_per_node") && (nodes == 1 || nodes != tasks.place.world_size);
}

// Describes a --node_rank that contradicts the scheduler. It is not refused here, because the other
// nodes may have been given correct ranks, and would wait for this one.
std::optional<std::string> compare_node_rank(const Settings& settings, const Tasks& tasks) {
  const Setting* rank = find_setting(settings, "node_rank");
  if (rank == nullptr || rank->origin == Origin::accelerate_file ||
      rank->value == std::to_string(tasks.place.node_rank)) {
    return std::nullopt;
  }
  return fmt::format("{} contradicts {}, for which this is node {}", rank->quoted(), tasks.starter,
                     tasks.place.node_rank);
}

void require_rank_counts(const Settings& settings, const Tasks& tasks) {
  const WorkerEnv& place = tasks.place;
  const Setting* total = find_setting(settings, "num_processes");
  if (total != nullptr && total->to_int(1, unlimited) != place.world_size) {
    contradict(*total, describe_size(tasks));
  }
  const Setting* here = find_setting(settings, "nproc_per_node");
  if (here != nullptr && here->value != "auto" && here->value != "gpu" && here->value != "cpu" &&
      here->to_int(1, unlimited) != place.local_world_size) {
    contradict(*here, fmt::format("{}, which has started {} rank(s) on this node", tasks.starter,
                                  place.local_world_size));
  }
  if (!tasks.knows_nodes) return;
  require_node_count(settings, place.node_count, tasks.starter);
  if (const auto contradiction = compare_node_rank(settings, tasks)) {
    notice("WARNING: the tasks keep their own ranks, although {}", *contradiction);
  }
}

// A scheduler may grant a number of CPUs without confining the job to any. The job then binds no
// workers and limits its threads, because the remaining CPUs belong to other jobs.
void keep_within(int cpus, LaunchOptions& options) {
  if (cpus == 0 || cpus >= std::ssize(allowed_cpus())) return;
  if (!options.given.contains("numa_binding")) options.binding = Binding::none;
  if (!options.threads_per_worker && !get_variable("OMP_NUM_THREADS")) {
    options.threads_per_worker = std::max(cpus / options.local_workers, 1);
  }
}

}  // namespace

LaunchOptions resolve_launch_options(const Settings& flags, Workload workload) {
  MergedSettings merged = merge_settings(flags);
  const Scheduler scheduler(merged.settings, workload);
  LaunchOptions options = read_launch_options(std::move(merged));
  scheduler.complete(options);
  return options;
}

Scheduler::Scheduler(Settings& settings, Workload workload)
    : is_ignored_(is_switched_on(settings, "ignore_scheduler")) {
  if (is_ignored_) return;
  if (workload == Workload::native && get_variable("TORCHELASTIC_RUN_ID")) {
    // The PET_* variables were meant for the torchrun that started us.
    std::erase_if(settings,
                  [](const auto& entry) { return entry.second.origin == Origin::variable; });
  }
  const Settings written = settings;
  try {
    tasks_ = find_tasks(settings, workload);
    if (tasks_) settle(settings);
  } catch (const Refusal& refusal) {
    if (!can_stand_alone(written, tasks_, workload)) throw;
    notice("WARNING: the command's own layout is used, although {}", refusal.what());
    settings = written;
    is_overruled_ = true;
  }
  if (tasks_ && (is_overruled_ || !is_rank_)) take_all_nodes(settings, *tasks_);
  if (is_overruled_) tasks_.reset();
  if (!tasks_) read_indexed_job(settings);
}

void Scheduler::settle(Settings& settings) {
  if (tasks_->place.world_size > 1 && is_switched_on(settings, "standalone")) {
    contradict(settings.at("standalone"), describe_size(*tasks_));
  }
  is_rank_ = is_one_rank(*tasks_, settings);
  is_rank_ ? settle_as_rank(settings) : settle_as_node(settings);
}

// Finds out whether the tasks are exactly the job's nodes, and if so checks --node_rank.
void Scheduler::take_all_nodes(Settings& settings, const Tasks& tasks) {
  const int nodes = most_nodes(settings);
  has_all_nodes_ = nodes > 1 && nodes == tasks.place.world_size && has_fixed_ranks(settings);
  is_first_task_ = tasks.place.rank == 0;
  const auto rank = settings.find("node_rank");
  if (!has_all_nodes_ || rank == settings.end()) return;
  try {
    rank->second.to_int(0, nodes - 1);
  } catch (const Refusal&) {
    objection_ =
        fmt::format("{} is outside a job of {} nodes; give them the ranks 0 to {}, or none",
                    rank->second.quoted(), nodes, nodes - 1);
    rank->second = tasks.rank;
  }
  if (const auto contradiction = compare_node_rank(settings, tasks);
      contradiction && !is_overruled_) {
    notice("WARNING: the command's own layout is used, although {}", *contradiction);
  }
}

void Scheduler::fill_in_address(Settings& settings) {
  fill_in(settings, "master_addr", [&]() -> Setting {
    if (auto named = find_variable("MASTER_ADDR")) return *named;
    has_chosen_address_ = true;
    // Whoever chooses the port chooses the address too.
    const int parties = tasks_->port ? tasks_->place.node_count : tasks_->place.world_size;
    if (parties > 1) return tasks_->first_host();
    return {"127.0.0.1", tasks_->starter, Origin::variable};
  });
  fill_in(settings, "master_port", [&]() -> Setting {
    if (auto named = find_variable("MASTER_PORT")) return *named;
    if (tasks_->port) return *tasks_->port;
    // A world of one opens no store.
    if (tasks_->place.world_size == 1) return port_for(0, tasks_->starter);
    return require_variable("MASTER_PORT", tasks_->size);
  });
}

void Scheduler::settle_as_node(Settings& settings) {
  const WorkerEnv& place = tasks_->place;
  const auto from_starter = [&](int number) {
    return Setting{std::to_string(number), tasks_->starter, Origin::variable};
  };
  // Other vendors' GPUs can be counted only by Slurm.
  if (const int gpus = slurm_gpus_on_node();
      gpus > 0 && visible_gpus().empty() && !is_switched_on(settings, "cpu") &&
      !settings.contains("num_processes") && !settings.contains("gpu_ids")) {
    settings.try_emplace("nproc_per_node",
                         Setting{std::to_string(gpus), "SLURM_GPUS_ON_NODE", Origin::variable});
  }
  // A script may give each node a step of its own, and with it a rank.
  const Setting* nodes = find_setting(settings, "nnodes");
  if (place.node_count == 1 && nodes != nullptr && nodes->origin != Origin::accelerate_file &&
      nodes->value == get_variable("SLURM_JOB_NUM_NODES")) {
    return;
  }
  require_node_count(settings, place.node_count, tasks_->starter);
  if (place.node_count == 1) return;

  settings.try_emplace("nnodes", from_starter(place.node_count));
  fill_in(settings, "node_rank", [&] { return from_starter(place.node_rank); });
  if (settings.contains("rdzv_endpoint")) return;
  fill_in_address(settings);
  settings.try_emplace("rdzv_id", Setting{place.run_id, tasks_->starter, Origin::variable});
}

// To the rest of the launcher, each rank looks like a node with one worker.
void Scheduler::settle_as_rank(Settings& settings) {
  WorkerEnv& place = tasks_->place;
  require_rank_counts(settings, *tasks_);
  for (const auto& [name, variable] :
       {std::pair{"master_addr", "MASTER_ADDR"}, {"master_port", "MASTER_PORT"}}) {
    const Setting* given = find_setting(settings, name);
    const auto set = find_variable(variable);
    if (set && given != nullptr && given->origin == Origin::flag && given->value != set->value) {
      contradict(*given, set->quoted());
    }
  }
  fill_in_address(settings);
  for (const char* name : {"rdzv_backend",
                           "rdzv_endpoint",
                           "rdzv_id",
                           "rdzv_conf",
                           "local_addr",
                           "max_restarts",
                           "hang_timeout",
                           "silence_timeout",
                           "monitor_interval",
                           "shutdown_timeout",
                           "signals_to_handle",
                           "log_dir",
                           "redirects",
                           "tee",
                           "log_line_prefix_template",
                           "ranks_filter",
                           "local_ranks_filter",
                           "duplicate_stdout_filters",
                           "duplicate_stderr_filters",
                           "numa_binding",
                           "virtual_local_rank"}) {
    const auto idle = settings.extract(name);
    if (idle && idle.mapped().origin != Origin::accelerate_file && place.rank == 0) {
      notice("{} has no effect: {} has started the ranks, and looks after them",
             idle.mapped().quoted(), tasks_->starter);
    }
  }
  const Setting* token_file = find_setting(settings, "job_token_file");
  if (token_file != nullptr && place.use_agent_store && place.rank == 0) {
    notice("{} has no effect: the ranks meet in the open store of {}", token_file->quoted(),
           tasks_->starter);
  }
  settings.erase("num_processes");
  settings.erase("standalone");
  settings["nproc_per_node"] = {"1", tasks_->starter, Origin::variable};
  settings["nnodes"] = tasks_->size;
  settings["node_rank"] = tasks_->rank;
}

void Scheduler::complete(LaunchOptions& options) const {
  options.is_left_to_itself =
      !is_ignored_ && !is_overruled_ && !tasks_ && !get_variable("TORCHELASTIC_RUN_ID");
  const auto job = is_ignored_ ? std::nullopt : get_variable("SLURM_JOB_ID");
  options.launch_id =
      get_variable("XLAUNCH_LAUNCH_ID").value_or(job ? "slurm-" + *job : random_id().substr(0, 8));
  auto restarts = find_variable("XLAUNCH_RESTART_COUNT");
  if (!restarts && !is_ignored_) restarts = find_variable("SLURM_RESTART_COUNT");
  if (restarts) options.earlier_starts = restarts->to_int(0, unlimited / 4);
  if (const auto cpus = find_variable("XLAUNCH_CPUS")) {
    keep_within(cpus->to_int(1, unlimited), options);
  }
  RendezvousOptions& rendezvous = options.rendezvous;
  rendezvous.has_all_nodes = has_all_nodes_;
  rendezvous.is_first_task = is_first_task_;
  rendezvous.objection = objection_;
  if (!tasks_) return;

  // The coordinator runs at the address, whatever that node's rank.
  if (has_all_nodes_ && !rendezvous.is_host) {
    const std::string& host = rendezvous.endpoints.front().host;
    if (has_chosen_address_) rendezvous.is_host = is_first_task_;
    if (is_first_task_ && std::ranges::count(tasks_->later_hosts, host) > 0) {
      rendezvous.is_host = false;
    }
  }
  if (is_rank_) {
    options.outer = {tasks_->starter, tasks_->place};
    WorkerEnv& place = options.outer->place;
    place.master_addr = rendezvous.endpoints.front().host;
    place.master_port = rendezvous.endpoints.front().port;
    options.earlier_starts += std::min(place.attempt, unlimited / 4);
    options.binding = Binding::none;
    // With --gpus-per-task, each rank sees only its own GPU.
    if (options.gpus.size() == 1 && get_variable("CUDA_VISIBLE_DEVICES") &&
        (tasks_->starter == "srun" || tasks_->starter == "mpirun")) {
      place.local_rank = 0;
    }
    options.outer->has_own_gpu = place.local_rank < std::ssize(options.gpus);
    if (options.outer->has_own_gpu) options.gpus = {options.gpus[place.local_rank]};
  }
  if (tasks_->starter != "srun") return;
  keep_within(slurm_cpus_of_task(*tasks_), options);
  if (tasks_->place.rank == 0) name_idle_parts(*tasks_, options);
}

void require_node_count(const Settings& settings, int nodes, std::string_view reason) {
  const Setting* given = find_setting(settings, "nnodes");
  if (given == nullptr) return;
  const auto [least, most] = node_range(*given);
  if (nodes < least || nodes > most) {
    contradict(*given, fmt::format("{}, which gives this job {} node(s)", reason, nodes));
  }
}

}  // namespace xlaunch
