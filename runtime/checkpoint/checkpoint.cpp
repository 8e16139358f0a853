#include "runtime/checkpoint/checkpoint.h"

#include <fmt/ranges.h>

#include <sstream>

#include "env/base/file.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/formats/digest.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {

namespace {

// Empty if the file is as the manifest says.
std::string find_damage(const fs::path& folder, const ManifestFile& file,
                        const std::function<void()>& on_progress) {
  const fs::path path = folder / file.name;
  if (!fs::is_regular_file(path)) return fmt::format("{} is missing", file.name);
  if (const auto bytes = static_cast<int64_t>(fs::file_size(path)); bytes != file.bytes) {
    return fmt::format("{} has {} of {} bytes", file.name, bytes, file.bytes);
  }
  return Digest().append_file(path, on_progress).checksum() == file.checksum
             ? ""
             : fmt::format("{} does not match its checksum", file.name);
}

}  // namespace

Checkpoint::Checkpoint(fs::path folder, Manifest manifest, Fetch fetch)
    : folder_(std::move(folder)), manifest_(std::move(manifest)), fetch_(std::move(fetch)) {
  for (const ManifestFile& file : manifest_.files) {
    if (file.slices.empty()) continue;
    std::map<std::string_view, const Slice*> slices;
    for (const Slice& slice : file.slices) slices[slice.name] = &slice;
    const StoredTensors header = read_safetensors_header(
        is_snapshot() ? file.source : folder_ / file.name, file.source_offset);
    for (const auto& [key, stored] : header) {
      const auto require = [&, &key = key](bool condition) {
        if (condition) return;
        throw DamagedCheckpoint(folder_,
                                fmt::format("{} in {} contradicts the manifest", key, file.name));
      };
      const size_t slash = key.find('/');
      const std::string kind = key.substr(0, slash);
      const auto found = slices.find(std::string_view(key).substr(slash + 1));
      require(found != slices.end());
      if (kind.ends_with(scales_suffix)) continue;
      const Slice& slice = *found->second;
      require(element_count(stored.shape) == slice.count);
      if (stored.dtype) {
        readers_[kind].add(slice, stored);
        continue;
      }
      const auto scales = header.find(fmt::format("{}{}/{}", kind, scales_suffix, slice.name));
      require(stored.dtype_name == "U8" && slice.count > 0 && scales != header.end() &&
              scales->second.dtype == DType::fp32 &&
              element_count(scales->second.shape) == BlockRange(slice).count);
      coded_readers_[kind].add(slice, stored, scales->second);
    }
  }
  if (reader(weights_kind) == nullptr) throw DamagedCheckpoint(folder_, "it holds no weights");
}

Checkpoint Checkpoint::open(const fs::path& folder, Group& group, Heartbeat& heartbeat) {
  Manifest manifest;
  const auto causes = group.together([&]() -> std::string {
    try {
      manifest = Manifest::read(folder);
    } catch (const DamagedCheckpoint& damage) {
      return damage.cause();
    }
    for (int64_t i = group.rank(); i < std::ssize(manifest.files); i += group.size()) {
      std::string cause =
          find_damage(folder, manifest.files[i], [&] { heartbeat.enter(Phase::loading, 0); });
      if (!cause.empty()) return cause;
    }
    return "";
  });
  for (const std::string& cause : causes) {
    if (!cause.empty()) throw DamagedCheckpoint(folder, cause);
  }
  return {folder, std::move(manifest), {}};
}

std::optional<Checkpoint> Checkpoint::open_newest(const fs::path& output, Group& group,
                                                  Heartbeat& heartbeat) {
  // Rank 0's listing, because a network file system may show each node a different one.
  std::istringstream steps(group.from_first(
      [&] { return fmt::to_string(fmt::join(own_checkpoint_steps(output), " ")); }));
  std::vector<std::pair<std::string, std::string>> damaged;
  for (int64_t step = 0; steps >> step;) {
    const fs::path folder = checkpoint_path(output, step);
    try {
      Checkpoint newest = open(folder, group, heartbeat);
      if (group.rank() != 0) return newest;
      for (const auto& [name, cause] : damaged) {
        notice("passing over {}, which is damaged: {}", name, cause);
      }
      return newest;
    } catch (const DamagedCheckpoint& damage) {
      damaged.emplace_back(folder, damage.cause());
    }
  }
  if (damaged.empty()) return std::nullopt;
  refuse(
      "{} holds no whole checkpoint to resume ({}: {}); restore one, or move them away to start "
      "from the beginning",
      output.string(), fs::path(damaged.front().first).filename().string(), damaged.front().second);
}

const SliceReader* Checkpoint::reader(const std::string& kind) const {
  const auto found = readers_.find(kind);
  return found == readers_.end() ? nullptr : &found->second;
}

const CodedReader* Checkpoint::coded_reader(const std::string& kind) const {
  const auto found = coded_readers_.find(kind);
  return found == coded_readers_.end() ? nullptr : &found->second;
}

}  // namespace xlaunch
