#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "env/base/error.h"
#include "runtime/formats/safetensors.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

// A checkpoint that is incomplete or altered, as opposed to one that does not suit the job.
class DamagedCheckpoint : public Refusal {
 public:
  DamagedCheckpoint(const std::filesystem::path& folder, std::string_view cause);

  const std::string& cause() const { return cause_; }

 private:
  std::string cause_;
};

struct ManifestFile {
  std::string name;
  int64_t bytes = 0;
  std::string checksum;
  // A shard holds each of these once for the weights, and once for each of the optimizer's moments.
  std::vector<Slice> slices;
  // Where this file lies if not in the checkpoint's folder. Before a save, it is to be linked or
  // copied from there. In a snapshot, it is a stretch of that file.
  std::filesystem::path source;
  int64_t source_offset = 0;

  std::string serialize() const;
  static ManifestFile parse(const std::string& text);
};

// What a checkpoint holds. docs/formats.md describes the files.
struct Manifest {
  int64_t step = 0;
  // Whether any moments are in 8 bits, which takes format version 2.
  bool has_coded_moments = false;

  // Each with the dtype that it is exported in.
  std::vector<TypedTensor> tensors;
  std::vector<ManifestFile> files;
  // JSON texts: the state of optimizer and loss scale, and that of whoever drives them.
  std::string learner_state;
  std::string driver_state;
  // When training reached this state, in seconds since the epoch. 0 if that is not known.
  double time = 0;

  std::string serialize() const;
  static Manifest parse(const std::string& text);
  // Throws DamagedCheckpoint, or a plain Refusal for a newer format.
  static Manifest read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder) const;
};

// Whether the folder is a checkpoint, whole or not, rather than a model's or an adapter's.
bool is_checkpoint(const std::filesystem::path& folder);

}  // namespace xlaunch
