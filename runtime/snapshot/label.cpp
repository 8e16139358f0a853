#include "runtime/snapshot/label.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "env/base/json.h"

namespace xlaunch {

// A line for the label's own fields, and then the manifest.
std::string SnapshotLabel::serialize() const {
  Json json{{"attempt", id.attempt},
            {"serial", id.serial},
            {"shard_count", shard_count},
            {"trained_tokens", or_null(trained_tokens)},
            {"offsets", Json::array()}};
  for (const ManifestFile& file : manifest.files) json["offsets"].push_back(file.source_offset);
  return json.dump() + "\n" + manifest.serialize();
}

SnapshotLabel SnapshotLabel::parse(const std::string& text) {
  const size_t line_end = text.find('\n');
  const Json json = Json::parse(text.substr(0, line_end));
  SnapshotLabel label{{json.at("attempt"), json.at("serial")},
                      json.at("shard_count"),
                      Manifest::parse(text.substr(line_end))};
  if (const Json& tokens = json.at("trained_tokens"); !tokens.is_null()) {
    label.trained_tokens = tokens.get<std::vector<int64_t>>();
  }
  for (size_t i = 0; i < label.manifest.files.size(); ++i) {
    label.manifest.files[i].source_offset = json.at("offsets").at(i);
  }
  return label;
}

std::vector<SnapshotLabel> read_labels(std::span<const SnapshotSlot> slots) {
  std::vector<SnapshotLabel> labels;
  for (const SnapshotSlot& slot : slots) {
    const auto text = slot.label();
    if (!text) continue;
    labels.push_back(SnapshotLabel::parse(*text));
    for (ManifestFile& file : labels.back().manifest.files) file.source = slot.file().path();
  }
  return labels;
}

std::map<std::string, ManifestFile> files_of(const std::vector<SnapshotLabel>& labels,
                                             SnapshotId id) {
  std::map<std::string, ManifestFile> files;
  for (const SnapshotLabel& label : labels) {
    if (label.id != id) continue;
    for (const ManifestFile& file : label.manifest.files) files.emplace(file.name, file);
  }
  return files;
}

std::string make_offer(const std::vector<SnapshotLabel>& labels) {
  Json offer = Json::array();
  for (const SnapshotLabel& label : labels) {
    Json names = Json::array();
    for (const ManifestFile& file : label.manifest.files) names.push_back(file.name);
    offer.push_back({{"attempt", label.id.attempt},
                     {"serial", label.id.serial},
                     {"step", label.manifest.step},
                     {"shard_count", label.shard_count},
                     {"names", std::move(names)}});
  }
  return offer.dump();
}

std::optional<WholeSnapshot> find_newest_whole(const std::vector<std::string>& offers) {
  std::map<SnapshotId, std::pair<WholeSnapshot, int64_t>> found;
  for (int64_t holder = 0; holder < std::ssize(offers); ++holder) {
    for (const Json& entry : Json::parse(offers[holder])) {
      const SnapshotId id{entry.at("attempt"), entry.at("serial")};
      auto& [snapshot, shard_count] = found[id];
      snapshot.id = id;
      snapshot.step = entry.at("step");
      shard_count = entry.at("shard_count");
      for (const Json& name : entry.at("names")) snapshot.holders[name].push_back(holder);
    }
  }
  for (auto& [snapshot, shard_count] : found | std::views::values | std::views::reverse) {
    const auto is_shard = [](const auto& file) { return file.first.starts_with("shard-"); };
    if (std::ranges::count_if(snapshot.holders, is_shard) == shard_count) {
      return std::move(snapshot);
    }
  }
  return std::nullopt;
}

}  // namespace xlaunch
