// Open MPI's variables. They do not say where rank 0 runs, but mpirun's PMIx server does.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/cluster/tasks.h"
#include "launcher/os/spawn.h"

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

void write_first_host(int fd) {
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
    [[maybe_unused]] const ssize_t written = ::write(fd, value->string, std::strlen(value->string));
  }
  finalize(nullptr, 0);
}

// In a child, because the library starts threads and may never return.
std::string ask_pmix_for_first_host() {
  constexpr unsigned patience_seconds = 60;
  Pipe answer = Pipe::open();
  const pid_t child = ::fork();
  if (child < 0) fail_with_errno("cannot start a process");
  if (child == 0) {
    ::alarm(patience_seconds);
    write_first_host(answer.write.get());
    ::_exit(0);
  }
  answer.write = Descriptor();
  std::array<char, 256> host{};
  const ssize_t count = ::read(answer.read.get(), host.data(), host.size());
  ::waitpid(child, nullptr, 0);
  return {host.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))};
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
