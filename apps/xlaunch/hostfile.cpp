#include "apps/xlaunch/commands.h"
#include "env/base/visible.h"
#include "launcher/cluster/ssh_job.h"

namespace xlaunch {

int run_on_hosts(const Settings& flags, const Arguments& arguments) {
  const SshJob job = SshJob::plan(flags, arguments);
  if (!is_switched_on(flags, "dry_run")) return job.run();
  print_result(job.describe());
  return 0;
}

}  // namespace xlaunch
