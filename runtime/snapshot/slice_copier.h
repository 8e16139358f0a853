#pragma once

#include <c10/core/Event.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/checkpoint/shard_writer.h"
#include "runtime/engine/host_link.h"
#include "runtime/snapshot/slot_space.h"

namespace xlaunch {

// Brings live slices into a slot, from the host's memory or from a device.
class SliceCopier {
 public:
  // Call it on the training thread. Copies of these slices then see what the work that it has
  // queued so far makes of them.
  void follow_update(const std::vector<LiveSlice>& slices);
  // Lays them end to end from `offset` on. False if a value is not finite.
  bool copy(const std::vector<LiveSlice>& slices, SlotSpace& space, int64_t offset,
            const std::function<void()>& on_progress);

 private:
  // For state on a device.
  std::optional<HostLink> link_;
  std::optional<c10::Event> updated_;
};

}  // namespace xlaunch
