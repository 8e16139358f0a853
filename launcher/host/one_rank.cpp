#include "launcher/host/one_rank.h"

#include <fmt/ranges.h>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/visible.h"
#include "env/net/connection.h"
#include "env/worker/job_token.h"
#include "launcher/cluster/tasks.h"
#include "launcher/host/worker_command.h"

namespace xlaunch {
namespace {

// Whether Ray Train's first worker has opened c10d's store for its own process group. That store
// says nothing unless asked, whereas the one that rank 0 may be serving by now greets every caller.
bool is_store_open(const WorkerEnv& place) {
  if (!is_under_ray()) return false;
  constexpr Seconds patience{30};
  BlockingConnection store({place.master_addr, static_cast<uint16_t>(place.master_port), patience});
  if (!store.is_open()) return false;
  store.finish();
  return store.receive(patience).empty();
}

}  // namespace

void become_rank(const LaunchOptions& options, const Program& program) {
  WorkerEnv place = options.outer->place;
  if (program.on_gpus && !options.outer->has_own_gpu) {
    refuse(
        "{} has started {} ranks on this node, which needs a GPU for each; start fewer, or add "
        "--cpu",
        options.outer->starter, place.local_world_size);
  }
  if (options.dry_run) {
    fmt::print(
        "command: {}\nstarted by: {}\nrank: {}\nlocal rank: {}\nworld size: {}\nmeeting at: {}\n",
        visible(fmt::to_string(fmt::join(program.argv, " "))), options.outer->starter, place.rank,
        place.local_rank, place.world_size, options.rendezvous.endpoints.front().text());
    return;
  }
  if (place.rank == 0 && !options.logs.quiet) {
    notice("{} has started the ranks, so xlaunch starts no more; world size {}",
           options.outer->starter, place.world_size);
  }
  place.use_agent_store = place.use_agent_store || is_store_open(place);
  if (program.native) place.attempt = options.earlier_starts;

  SpawnRequest request = WorkerCommand(options, program).request({}, 0);
  Variables& variables = request.environment;
  // The options hold only this rank's GPU, and WorkerCommand may have hidden the others.
  if (const auto shown = variables.find("CUDA_VISIBLE_DEVICES");
      shown != variables.end() &&
      shown->second != get_variable("CUDA_VISIBLE_DEVICES").value_or("")) {
    place.local_rank = 0;
  }
  for (const auto& [name, value] : place.variables()) variables[name] = value;
  if (const auto& token = options.rendezvous.token) {
    variables[worker_key_variable] = worker_key_of(*token);
  }
  variables["ROLE_RANK"] = variables["RANK"];
  variables["ROLE_WORLD_SIZE"] = variables["WORLD_SIZE"];
  for (size_t index = 1; !program.native && index < request.argv.size(); ++index) {
    request.argv[index] =
        substitute(program.argv[index], {{"local_rank", variables["LOCAL_RANK"]}});
  }
  replace_process(request);
}

}  // namespace xlaunch
