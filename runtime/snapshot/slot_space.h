#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "env/worker/vault.h"

namespace xlaunch {

// A slot's first so many bytes, set aside so that no write to them can fail for want of room. None
// of them stays among the process's resident pages.
class SlotSpace {
 public:
  // Keeps what the slot holds. Throws if the room cannot be had, or would leave the node's `ranks`
  // ranks too little memory.
  SlotSpace(const SnapshotSlot& slot, int64_t bytes, int ranks);
  SlotSpace(const SlotSpace&) = delete;
  SlotSpace& operator=(const SlotSpace&) = delete;
  ~SlotSpace();

  const SnapshotSlot& slot() const { return slot_; }
  // False, with the copy left incomplete, if a value is not finite. See are_finite() for `width`.
  bool put(int64_t offset, std::span<const std::byte> values, size_t width);
  // After the last put() of a snapshot.
  void rest();

 private:
  void map();
  void allocate(int64_t begin, int64_t end, int ranks);

  const SnapshotSlot& slot_;
  int64_t bytes_;
  // Only of a slot in memory. The first holds the second, which lies on a huge page's boundary.
  std::span<std::byte> reserved_;
  std::byte* mapped_ = nullptr;
  // The one part that is resident.
  std::span<std::byte> window_;
  bool has_huge_pages_ = true;
};

}  // namespace xlaunch
