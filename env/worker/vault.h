#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/file.h"

namespace xlaunch {

inline constexpr const char* vault_variable = "XLAUNCH_VAULT";

enum class Medium { memory, disk };

// A file without a name, which holds one rank's part of one snapshot. It counts only while it is
// sealed with a label, so a writer may die at any point.
class SnapshotSlot {
 public:
  // What lies before this is the seal's.
  static constexpr int64_t first_offset = 4096;

  SnapshotSlot(Descriptor shared, Medium medium);

  Medium medium() const { return medium_; }
  // Its path leads to it in every process that has inherited it.
  const File& file() const { return file_; }
  int shared_fd() const { return shared_.get(); }
  int64_t held_bytes() const;

  // Empty unless it is sealed.
  std::optional<std::string> label() const;
  // Writes the label at `offset`, which is past all that it describes.
  void seal(int64_t offset, std::string_view label) const;
  void unseal() const;
  // Gives its space back too.
  void release() const;

 private:
  Descriptor shared_;
  Medium medium_;
  File file_;
};

// A node's slots: for each of its ranks, two in memory and two on the local disk. The launcher
// makes them and its children inherit them, so they outlive any worker and go with the job.
class Vault {
 public:
  // What the launcher tells its workers besides.
  struct Terms {
    int first_rank = 0;
    // A worker of this job has run out of the host's memory.
    bool spares_memory = false;
  };

  // A medium that the node does not offer gets no slots.
  static Vault create(int ranks);
  // Empty under another launcher. Call it once: the slots are kept from this process's children.
  static std::optional<Vault> inherit();
  // The value of `vault_variable`.
  std::string describe(const Terms& terms) const;

  const Terms& terms() const { return terms_; }
  std::span<const SnapshotSlot> slots() const { return slots_; }
  std::span<const SnapshotSlot> slots_of(int rank) const;
  int64_t held_bytes(Medium medium) const;
  bool holds_snapshot() const;

 private:
  int ranks_ = 1;
  Terms terms_;
  // Rank after rank.
  std::vector<SnapshotSlot> slots_;
};

}  // namespace xlaunch
