#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "env/worker/heartbeat.h"
#include "runtime/checkpoint/coded_reader.h"
#include "runtime/checkpoint/slice_reader.h"
#include "runtime/comm/group.h"
#include "runtime/formats/manifest.h"

namespace xlaunch {

// The kind of state that every checkpoint has; the others are the optimizer's moments.
inline constexpr const char* weights_kind = "weights";

// A checkpoint on disk whose every byte has been checked, or a snapshot that stands for one.
class Checkpoint {
 public:
  using Fetch = std::function<void(const std::vector<Slice>&)>;

  // Of a snapshot, whose files lie at their sources. `folder` is the one that it would be saved as.
  Checkpoint(std::filesystem::path folder, Manifest manifest, Fetch fetch);

  // Collective: the ranks share the checking. Throws DamagedCheckpoint on all or on none.
  static Checkpoint open(const std::filesystem::path& folder, Group& group, Heartbeat& heartbeat);

  // Collective. The newest whole checkpoint of the run that has `output`. Damaged ones are named on
  // standard error and passed over; if there are only such, that is refused.
  static std::optional<Checkpoint> open_newest(const std::filesystem::path& output, Group& group,
                                               Heartbeat& heartbeat);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }
  bool is_snapshot() const { return static_cast<bool>(fetch_); }
  // Collective. Makes these slices readable until the next call, if other nodes hold them.
  void fetch(const std::vector<Slice>& slices) const {
    if (fetch_) fetch_(slices);
  }
  // Null if the checkpoint has no state of this kind, in floating point or in 8 bits.
  const SliceReader* reader(const std::string& kind) const;
  const CodedReader* coded_reader(const std::string& kind) const;

 private:
  std::filesystem::path folder_;
  Manifest manifest_;
  Fetch fetch_;
  std::map<std::string, SliceReader> readers_;
  std::map<std::string, CodedReader> coded_readers_;
};

}  // namespace xlaunch
