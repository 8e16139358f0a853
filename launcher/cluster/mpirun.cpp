// Open MPI's variables. They do not say where rank 0 runs, but mpirun's PMIx server does.

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdio>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/process/probe.h"
#include "launcher/cluster/tasks.h"

namespace xlaunch {
namespace {

// The part of the PMIx Standard's ABI that is needed, so that xlaunch builds without its headers.
struct PmixProcess {
  std::array<char, 256> job{};
  uint32_t rank = 0;
};

struct PmixValue {
  static constexpr uint16_t string_type = 3;

  uint16_t type;
  const char* string;
};

// Marks the answer among whatever the library prints.
constexpr std::string_view host_label = "\nrank 0 runs on ";

void print_first_host() {
  void* library = ::dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) return;
  const auto init =
      reinterpret_cast<int (*)(PmixProcess*, void*, size_t)>(::dlsym(library, "PMIx_Init"));
  const auto get = reinterpret_cast<int (*)(PmixProcess*, const char*, void*, size_t, PmixValue**)>(
      ::dlsym(library, "PMIx_Get"));
  const auto finalize = reinterpret_cast<int (*)(void*, size_t)>(::dlsym(library, "PMIx_Finalize"));
  PmixProcess process;
  if (init == nullptr || get == nullptr || finalize == nullptr || init(&process, nullptr, 0) != 0) {
    return;
  }
  process.rank = 0;
  PmixValue* value = nullptr;
  if (get(&process, "pmix.hname", nullptr, 0, &value) == 0 &&
      value->type == PmixValue::string_type) {
    fmt::print("{}{}\n", host_label, value->string);
    std::fflush(stdout);
  }
  finalize(nullptr, 0);
}

// In a child, because the library starts threads and may never return.
std::string ask_pmix_for_first_host() {
  const std::string output = Probe::run(print_first_host, Seconds(60)).output;
  const size_t label = output.find(host_label);
  if (label == std::string::npos) return "";
  const size_t start = label + host_label.size();
  return output.substr(start, output.find('\n', start) - start);
}

}  // namespace

std::optional<Tasks> find_mpirun_tasks() {
  const auto size = find_variable("OMPI_COMM_WORLD_SIZE");
  if (!size) return std::nullopt;
  Tasks tasks = count_tasks("mpirun", "OMPI_COMM_WORLD_RANK", *size);
  // Open MPI's own count of nodes includes those that run no rank.
  place_on_node(tasks, require_variable("OMPI_COMM_WORLD_LOCAL_RANK", *size),
                require_variable("OMPI_COMM_WORLD_LOCAL_SIZE", *size), {}, {});

  const std::string job = get_variable("PMIX_NAMESPACE").value_or("");
  tasks.place.run_id = "mpi-" + job;
  tasks.port = port_for(std::hash<std::string>()(job), "PMIX_NAMESPACE");
  tasks.first_host = []() -> Setting {
    std::string host = ask_pmix_for_first_host();
    if (host.empty()) {
      refuse(
          "cannot learn from libpmix.so.2 where mpirun has put rank 0; name that machine with "
          "--master_addr");
    }
    return {std::move(host), "mpirun's PMIx server", Setting::Origin::variable};
  };
  return tasks;
}

}  // namespace xlaunch
