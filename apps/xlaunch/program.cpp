#include "apps/xlaunch/commands.h"
#include "launcher/cluster/scheduler.h"
#include "launcher/cluster/slurm.h"
#include "launcher/host/launch.h"

namespace xlaunch {

int run_program(const Settings& flags, const Arguments& arguments) {
  const LaunchOptions options = resolve_launch_options(flags, Workload::program);
  compare_with_allocation(options);
  return launch(options, resolve_program(arguments, options.given));
}

}  // namespace xlaunch
