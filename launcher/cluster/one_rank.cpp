#include "launcher/cluster/one_rank.h"

#include <fmt/ranges.h>

#include <cerrno>

#include "env/error.h"
#include "env/text.h"
#include "launcher/cluster/tasks.h"
#include "launcher/process/recipe.h"
#include "launcher/rendezvous/socket.h"
#include "env/visible.h"

namespace xlaunch {
namespace {

// Ray Train's first worker has opened c10d's store for its own process group.
bool is_store_open(const WorkerEnv& place) {
  return place.rank == 0 && is_under_ray() &&
         !Port::take(/*loopback_only=*/false, place.master_port).socket && errno == EADDRINUSE;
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
        visible(fmt::to_string(fmt::join(program.argv, " "))), options.outer->starter, place.rank, place.local_rank,
        place.world_size, options.rendezvous.endpoints.front().text());
    return;
  }
  if (place.rank == 0 && !options.logs.quiet) {
    notice("{} has started the ranks, so xlaunch starts no more; world size {}",
           options.outer->starter, place.world_size);
  }
  place.use_agent_store = place.use_agent_store || is_store_open(place);
  if (program.native) place.attempt = options.earlier_starts;

  SpawnRequest request = WorkerRecipe(options, program).request({}, 0);
  Variables& variables = request.environment;
  // The options hold only this rank's GPU, and the recipe may have hidden the others.
  if (const auto shown = variables.find("CUDA_VISIBLE_DEVICES");
      shown != variables.end() &&
      shown->second != get_variable("CUDA_VISIBLE_DEVICES").value_or("")) {
    place.local_rank = 0;
  }
  for (const auto& [name, value] : place.variables()) variables[name] = value;
  variables["ROLE_RANK"] = variables["RANK"];
  variables["ROLE_WORLD_SIZE"] = variables["WORLD_SIZE"];
  for (size_t index = 1; !program.native && index < request.argv.size(); ++index) {
    request.argv[index] =
        substitute(program.argv[index], {{"local_rank", variables["LOCAL_RANK"]}});
  }
  replace_process(request);
}

}  // namespace xlaunch
