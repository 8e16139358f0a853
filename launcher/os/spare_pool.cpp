#include "launcher/os/spare_pool.h"

namespace xlaunch {

std::set<pid_t> SparePool::pids() const {
  std::set<pid_t> found;
  for (const std::optional<Spare>& spare : spares_) {
    if (spare && spare->pid() != 0) found.insert(spare->pid());
  }
  return found;
}

void SparePool::note_reaped(pid_t pid) {
  for (std::optional<Spare>& spare : spares_) {
    if (spare && spare->pid() == pid) spare->note_reaped();
  }
}

}  // namespace xlaunch
