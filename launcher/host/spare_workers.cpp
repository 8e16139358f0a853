#include "launcher/host/spare_workers.h"

#include <algorithm>

#include "env/base/progress.h"
#include "env/machine/cuda.h"
#include "env/machine/machine.h"
#include "env/worker/heartbeat_file.h"
#include "env/worker/spare_wait.h"
#include "env/worker/vault.h"
#include "env/worker/worker_env.h"
#include "launcher/monitor/watchdog.h"

namespace xlaunch {
namespace {

// A job that ends sooner is spared the cost. One that has had a fault gets its spares at once.
constexpr Seconds first_wait{3};
// After a spare has died, or memory was short.
constexpr Seconds retry_wait{10};
constexpr int64_t spare_bytes = int64_t{256} << 20;
constexpr int64_t least_free_bytes = int64_t{1} << 30;
constexpr size_t room_for_variables = 2048;

// Moves those out of `variables` that may differ between attempts. No library reads one as it
// loads.
Variables withhold(Variables& variables) {
  Variables withheld;
  for (const auto& [name, value] : WorkerEnv{}.variables()) {
    withheld.insert(variables.extract(name));
  }
  for (const char* name :
       {"ROLE_RANK", "ROLE_WORLD_SIZE", "TORCHELASTIC_ERROR_FILE", "GLOO_SOCKET_IFNAME",
        peer_to_peer_variable, terminal_columns_variable, vault_variable}) {
    withheld.insert(variables.extract(name));
  }
  return withheld;
}

}  // namespace

SpareWorkers::SpareWorkers(Loop& loop, int workers, bool is_wanted)
    : SparePool(workers), loop_(loop), is_wanted_(is_wanted) {
  for (int rank = 0; rank < workers; ++rank) slots_.push_back({spare_of(rank)});
}

void SpareWorkers::begin_attempt(bool may_restart) {
  may_restart_ = may_restart;
  wait_ = attempts_++ == 0 ? first_wait : Seconds(0);
}

pid_t SpareWorkers::start(int local_rank, SpawnRequest request) {
  Slot& slot = slots_.at(local_rank);
  SpawnRequest lasting = request;
  const Variables withheld = withhold(lasting.environment);
  std::optional<pid_t> promoted;
  if (slot.spare && lasting.environment == slot.request.environment) {
    promoted = slot.spare->promote(request, withheld);
  }
  slot.spare.reset();
  slot.request = std::move(lasting);
  slot.heartbeat_file = request.environment.at(heartbeat_file_variable);
  return promoted ? *promoted : spawn(request);
}

void SpareWorkers::tend(Seconds elapsed) {
  const auto is_training = [](const Slot& slot) {
    return read_pulse(slot.heartbeat_file).phase > Phase::loading;
  };
  if (!is_wanted_ || !may_restart_ || !std::ranges::all_of(slots_, is_training)) return;
  const int64_t missing = std::ssize(slots_) - std::ssize(pids());
  if (missing > 0) wait_ -= elapsed;
  const bool is_due = missing > 0 && wait_ <= Seconds(0);
  if (is_due) wait_ = retry_wait;
  if (available_memory_bytes() < least_free_bytes + (is_due ? missing * spare_bytes : 0)) {
    for (Slot& slot : slots_) slot.spare.reset();
    return;
  }
  for (Slot& slot : slots_) {
    if (!is_due || (slot.spare && slot.spare->pid() != 0)) continue;
    SpawnRequest request = slot.request;
    request.environment[spare_worker_variable] = std::string(room_for_variables, '.');
    try {
      slot.spare.emplace(loop_, std::move(request), [](std::string_view /*warning*/) {});
    } catch (const std::system_error&) {
      // A worker that is started without one has the same fault, and reports it.
      return;
    }
  }
}

}  // namespace xlaunch
