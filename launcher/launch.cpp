#include "launcher/launch.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "env/error.h"
#include "env/worker_env.h"
#include "launcher/process/spawn.h"

namespace xlaunch {

int launch(const LaunchOptions& options, const Program& program) {
  if (!options.rendezvous.standalone()) refuse("this build launches on one node only");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  {
    const Descriptor probe(::socket(AF_INET, SOCK_STREAM, 0));
    socklen_t size = sizeof address;
    if (::bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) fail_with_errno("bind");
    ::getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size);
  }
  const int count = options.local_workers;
  for (int rank = 0; rank < count; ++rank) {
    const WorkerEnv env{rank, count, rank, count, 0, 1, "127.0.0.1", ntohs(address.sin_port), false,
                        options.rendezvous.run_id};
    SpawnRequest request{.argv = program.argv, .environment = env.variables()};
    request.environment.merge(Variables(program.environment));
    request.environment.merge(current_environment());
    if (count > 1) request.environment.emplace("OMP_NUM_THREADS", "1");
    spawn(request);
  }
  for (int wait_status = 0; ::wait(&wait_status) > 0;) {
    if (wait_status != 0) return Exit::from_wait_status(wait_status).status();
  }
  return 0;
}

}  // namespace xlaunch
