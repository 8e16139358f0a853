#include "runtime/snapshot/recall.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <ranges>

#include "env/base/json.h"
#include "runtime/formats/output_folder.h"
#include "runtime/snapshot/haul.h"
#include "runtime/snapshot/label.h"
#include "runtime/tensors/moment_codes.h"

namespace xlaunch {
namespace {

using Files = std::map<std::string, ManifestFile>;

// Stands in for the shards that only other nodes hold. They lie in one sparse file, in which only
// what is about to be read has any bytes.
class Courier {
 public:
  Courier(Group& world, Files own)
      : world_(world),
        own_(std::move(own)),
        staging_(Descriptor(::memfd_create("xlaunch-fetched", MFD_CLOEXEC)), Medium::memory) {
    for (const ManifestFile& file : own_ | std::views::values) {
      sources_.try_emplace(file.source, File::open(file.source));
    }
  }

  // Returns the shard with its source here.
  ManifestFile add(ManifestFile shard, const std::string& header, int64_t holder) {
    const File& file = staging_.file();
    shard.source = file.path();
    shard.source_offset = std::exchange(bytes_, bytes_ + shard.bytes);
    resize();
    const uint64_t length = header.size();
    file.write_at(shard.source_offset, &length, sizeof length);
    file.write_at(shard.source_offset + int64_t{sizeof length}, header.data(), length);

    std::map<std::string_view, const Slice*> slices;
    for (const Slice& slice : shard.slices) slices[slice.name] = &slice;
    for (const auto& [key, stored] : read_safetensors_header(file.path(), shard.source_offset)) {
      const size_t slash = key.find('/');
      const Slice& slice = *slices.at(std::string_view(key).substr(slash + 1));
      entries_[slice.name].push_back({shard.name, holder, shard.source_offset, slice, stored.offset,
                                      stored.bytes, key.substr(0, slash).ends_with(scales_suffix)});
    }
    return shard;
  }

  void fetch(const std::vector<Slice>& slices) {
    staging_.release();
    resize();
    Consignments arriving(world_.size());
    std::vector<Json> orders(world_.size());
    for (const Slice& wanted : slices) {
      if (wanted.count == 0) continue;
      for (const Entry& entry : entries_[wanted.name]) {
        const auto [offset, bytes] = entry.stretch_for(wanted);
        if (bytes == 0) continue;
        arriving[entry.holder].push_back({&staging_.file(), offset, bytes});
        orders[entry.holder].push_back({entry.shard, offset - entry.shard_offset, bytes});
      }
    }
    const bool has_orders = !std::ranges::all_of(orders, &Json::empty);
    if (world_.reduce_numbers({has_orders ? 1.0 : 0.0}, Reduction::max)[0] == 0) return;
    haul(world_, arriving, take_orders(orders), [] {});
  }

 private:
  // One tensor of a shard.
  struct Entry {
    std::string shard;
    int64_t holder = 0;
    int64_t shard_offset = 0;
    Slice slice;
    int64_t offset = 0;
    int64_t bytes = 0;
    bool is_of_scales = false;

    // Readers take all from the slice's first element to its last, and moments in whole blocks.
    std::pair<int64_t, int64_t> stretch_for(const Slice& wanted) const {
      const BlockRange blocks(wanted);
      const int64_t begin = slice.count_before(blocks.first * moment_block);
      const int64_t end = slice.count_before((blocks.first + blocks.count) * moment_block);
      if (begin == end) return {};
      if (is_of_scales) return {offset, bytes};
      const int64_t width = bytes / slice.count;
      return {offset + begin * width, (end - begin) * width};
    }
  };

  void resize() const {
    if (::ftruncate(staging_.file().fd(), bytes_) != 0) fail_with_errno("cannot fetch a snapshot");
  }

  Consignments take_orders(const std::vector<Json>& orders) {
    std::vector<std::string> texts(orders.size());
    std::ranges::transform(orders, texts.begin(), [](const Json& order) { return order.dump(); });
    texts = deliver(world_, texts);
    Consignments sent(world_.size());
    for (size_t rank = 0; rank < texts.size(); ++rank) {
      for (const Json& order : Json::parse(texts[rank])) {
        const ManifestFile& shard = own_.at(order.at(0));
        sent[rank].push_back({&sources_.at(shard.source),
                              shard.source_offset + order.at(1).get<int64_t>(), order.at(2)});
      }
    }
    return sent;
  }

  Group& world_;
  Files own_;
  std::map<fs::path, File> sources_;
  SnapshotSlot staging_;
  int64_t bytes_ = 0;
  // By the tensor's name.
  std::map<std::string, std::vector<Entry>> entries_;
};

// Adds the shards that are not among the manifest's files, and returns what fetches them.
Checkpoint::Fetch reach_other_nodes(Group& world, const WholeSnapshot& whole, const Files& own,
                                    const Files& on_node, Manifest& manifest) {
  Json told = Json::array();
  for (const auto& [name, file] : own) {
    if (file.slices.empty() || whole.holders.at(name).front() != world.rank()) continue;
    told.push_back(
        {name, file.serialize(), read_header_text(File::open(file.source), file.source_offset)});
  }
  const auto courier = std::make_shared<Courier>(world, own);
  for (const std::string& text : world.exchange(told.dump())) {
    for (const Json& shard : Json::parse(text)) {
      const std::string name = shard.at(0);
      if (on_node.contains(name)) continue;
      const std::vector<int64_t>& holders = whole.holders.at(name);
      manifest.files.push_back(courier->add(ManifestFile::parse(shard.at(1)), shard.at(2),
                                            holders[world.rank() % holders.size()]));
    }
  }
  return [courier](const std::vector<Slice>& slices) { courier->fetch(slices); };
}

}  // namespace

std::optional<RecalledSnapshot> recall_snapshot(const Vault& vault, Group& world,
                                                const fs::path& output) {
  const auto own_slots = vault.slots_of(static_cast<int>(world.rank()));
  const std::vector<SnapshotLabel> own = read_labels(own_slots);
  const auto whole = find_newest_whole(world.exchange(make_offer(own)));
  auto label = own.begin();
  for (const SnapshotSlot& slot : own_slots) {
    if (slot.label() && (label++)->id != (whole ? whole->id : SnapshotId{-1})) slot.unseal();
  }
  if (!whole) return std::nullopt;

  const int64_t teller = whole->holders.begin()->second.front();
  std::vector<std::string> told(world.size());
  if (world.rank() == teller) {
    SnapshotLabel bare = *std::ranges::find(own, whole->id, &SnapshotLabel::id);
    bare.manifest.files.clear();
    std::ranges::fill(told, bare.serialize());
  }
  SnapshotLabel agreed = SnapshotLabel::parse(deliver(world, told)[teller]);
  const Files on_node = files_of(read_labels(vault.slots()), whole->id);
  for (const ManifestFile& file : on_node | std::views::values) {
    agreed.manifest.files.push_back(file);
  }
  const double lacks_any = on_node.size() < whole->holders.size() ? 1 : 0;
  Checkpoint::Fetch fetch = [](const std::vector<Slice>& /*slices*/) {};
  if (world.reduce_numbers({lacks_any}, Reduction::max)[0] > 0) {
    fetch = reach_other_nodes(world, *whole, files_of(own, whole->id), on_node, agreed.manifest);
  }
  return RecalledSnapshot{
      {checkpoint_path(output, whole->step), std::move(agreed.manifest), std::move(fetch)},
      std::move(agreed.trained_tokens)};
}

}  // namespace xlaunch
