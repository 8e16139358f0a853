// Prints the hosts of each argument on a line, for comparison with `scontrol show hostnames`.

#include <fmt/ranges.h>

#include "env/base/error.h"
#include "launcher/cluster/slurm.h"

int main(int argc, char** argv) {
  return xlaunch::run_main([&] {
    for (int index = 1; index < argc; ++index) {
      fmt::print("{}\n", fmt::join(xlaunch::expand_hosts({argv[index], "list"}), " "));
    }
    return 0;
  });
}
