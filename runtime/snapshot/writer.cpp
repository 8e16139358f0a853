#include "runtime/snapshot/writer.h"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "runtime/snapshot/haul.h"
#include "runtime/telemetry/timeline.h"

namespace xlaunch {
namespace {

// Time in which training had the core instead does not count.
double thread_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

SnapshotWriter::SnapshotWriter(Learner& learner, const Vault& vault, const Companions& companions)
    : learner_(learner),
      world_(learner.agent().control()),
      slots_(vault.slots_of(static_cast<int>(world_.rank()))),
      companions_(companions) {
  const ShardOutline own(world_.rank(), world_.size(), learner.owned_slices());
  parts_.push_back({world_.rank(), place(own.file), own.header});
  for (const auto& [name, content] : companions) {
    companion_files_.push_back(place({name, std::ssize(content)}));
  }

  std::vector<double> told(world_.size());
  told[vault.terms().first_rank] = 1;
  told = world_.reduce_numbers(told, Reduction::max);
  std::vector<int64_t> node_starts;
  for (int64_t rank = 0; rank < world_.size(); ++rank) {
    if (told[rank] > 0) node_starts.push_back(rank);
  }
  meet_keepers(
      choose_keepers(node_starts, world_.size(), world_.size() / learner.mesh().shape().replicate));

  for (const SnapshotSlot& slot : slots_) {
    if (slot.label()) accepted_ = &slot;
  }
  learner.lend_state([this] {
    if (reads_state_) wait_until([this] { return !reads_state_; });
  });
}

SnapshotWriter::~SnapshotWriter() {
  learner_.lend_state({});
}

ManifestFile SnapshotWriter::place(ManifestFile file) {
  file.source_offset = end_;
  end_ += round_up(file.bytes, SnapshotSlot::first_offset);
  return file;
}

void SnapshotWriter::meet_keepers(const std::vector<int64_t>& keepers) {
  if (keepers.empty()) return;
  const int64_t keeper = keepers[world_.rank()];
  std::vector<std::string> outlines(world_.size());
  outlines[keeper] = parts_.front().file.serialize();
  outlines = deliver(world_, outlines);
  std::vector<double> travels(world_.size());
  for (int64_t rank = 0; rank < world_.size(); ++rank) {
    if (outlines[rank].empty()) continue;
    const ManifestFile file = ManifestFile::parse(outlines[rank]);
    if (const auto held = learner_.find_slices(file.slices)) {
      const ShardOutline same(rank, world_.size(), *held);
      parts_.push_back({rank, place(same.file), same.header});
    } else {
      parts_.push_back({rank, place(file), ""});
      travels[rank] = 1;
    }
  }
  travels = world_.reduce_numbers(travels, Reduction::max);
  if (travels[world_.rank()] > 0) receiver_ = keeper;
  if (std::ranges::max(travels) > 0) network_ = &learner_.agent().make_background_group();
}

void SnapshotWriter::furnish(Medium medium) {
  medium_ = medium;
  start([this] {
    for (const SnapshotSlot& slot : slots_) {
      if (slot.medium() != medium_) continue;
      spaces_.emplace_back(slot, end_, learner_.agent().env().local_world_size);
      ++progress_;
    }
    if (spaces_.empty()) fail("the node offers no such place");
    return Verdict::done;
  });
}

void SnapshotWriter::take(SnapshotLabel label) {
  const double began = Timeline::steady_seconds();
  Copies copies;
  copies.reserve(parts_.size());
  for (const Part& part : parts_) {
    copies.push_back(part.header.empty() ? std::vector<LiveSlice>()
                                         : learner_.find_slices(part.file.slices).value());
  }
  for (const std::vector<LiveSlice>& slices : copies) copier_.follow_update(slices);
  SlotSpace& space = &spaces_.front().slot() != accepted_ ? spaces_.front() : spaces_.back();
  written_ = &space.slot();
  reads_state_ = true;
  start([this, &space, copies = std::move(copies), label = std::move(label)]() mutable {
    return write(space, copies, label);
  });
  stalled_seconds_ += Timeline::steady_seconds() - began;
}

void SnapshotWriter::start(std::function<Verdict()> task) {
  stalled_seconds_ = network_seconds_ = 0;
  task_ = std::async(std::launch::async, [this, task = std::move(task)] {
    const double began = thread_seconds();
    Result result;
    try {
      result.verdict = task();
    } catch (const PeerError&) {
      throw;
    } catch (const std::exception& error) {
      result = {Verdict::no_room, error.what()};
    }
    result.cost.beside = thread_seconds() - began + network_seconds_;
    return result;
  });
}

SnapshotWriter::Verdict SnapshotWriter::write(SlotSpace& space, const Copies& copies,
                                              SnapshotLabel& label) {
  const SnapshotSlot& slot = space.slot();
  bool is_finite = true;
  const auto copy_all = [&] {
    slot.unseal();
    write_constants(slot);
    for (size_t i = 0; is_finite && i < parts_.size(); ++i) {
      const int64_t offset = parts_[i].file.source_offset + std::ssize(parts_[i].header);
      is_finite = copier_.copy(copies[i], space, offset, [this] { ++progress_; });
    }
    space.rest();
    reads_state_ = false;
    return is_finite ? "" : "not finite";
  };
  if (network_ == nullptr) {
    copy_all();
  } else {
    // A keeper must not vouch for a part that its owner has given up.
    is_finite = std::ranges::max(network_->together(copy_all)).empty();
    if (is_finite) send_to_keepers(slot.file());
  }
  if (!is_finite) return Verdict::not_finite;
  label.shard_count = world_.size();
  label.manifest.files = companion_files_;
  for (const Part& part : parts_) label.manifest.files.push_back(part.file);
  slot.seal(end_, label.serialize());
  return Verdict::done;
}

void SnapshotWriter::write_constants(const SnapshotSlot& slot) {
  if (!with_constants_.insert(&slot).second) return;
  const auto put = [&](const ManifestFile& file, const std::string& text) {
    slot.file().write_at(file.source_offset, text.data(), text.size());
  };
  for (const Part& part : parts_) put(part.file, part.header);
  for (const ManifestFile& file : companion_files_) put(file, companions_.at(file.name));
}

void SnapshotWriter::send_to_keepers(const File& file) {
  const double began = Timeline::steady_seconds();
  const double worked = thread_seconds();
  const auto stretch_of = [&](const Part& part) {
    return FileStretch{&file, part.file.source_offset, part.file.bytes};
  };
  Consignments arriving(world_.size());
  Consignments sent(world_.size());
  if (receiver_) sent[*receiver_].push_back(stretch_of(parts_.front()));
  for (const Part& part : parts_) {
    if (part.header.empty()) arriving[part.rank].push_back(stretch_of(part));
  }
  haul(*network_, arriving, sent, [this] { ++progress_; });
  network_seconds_ = Timeline::steady_seconds() - began - (thread_seconds() - worked);
}

bool SnapshotWriter::poll() {
  if (task_.valid() && task_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    reads_state_ = false;
    result_ = task_.get();
    result_.cost.stalled = stalled_seconds_;
  }
  return !task_.valid();
}

void SnapshotWriter::finish() {
  wait_until([] { return false; });
  poll();
}

// Also returns when the task ends. Beats only as bytes move, so that a hung disk is seen as a hang.
void SnapshotWriter::wait_until(const std::function<bool()>& condition) {
  const double began = Timeline::steady_seconds();
  for (int64_t seen = -1;
       task_.valid() && !condition() &&
       task_.wait_for(std::chrono::microseconds(200)) != std::future_status::ready;) {
    if (const int64_t progress = progress_; std::exchange(seen, progress) != progress) {
      learner_.agent().heartbeat().enter(Phase::saving, learner_.steps());
    }
  }
  stalled_seconds_ += Timeline::steady_seconds() - began;
}

void SnapshotWriter::accept() {
  const SnapshotSlot* before = std::exchange(accepted_, written_);
  if (before != nullptr && before->medium() == medium_) return;
  for (const SnapshotSlot& slot : slots_) {
    if (slot.medium() != medium_) slot.release();
  }
}

void SnapshotWriter::retreat() {
  spaces_.clear();
  with_constants_.clear();
  for (const SnapshotSlot& slot : slots_) {
    if (&slot != accepted_) slot.release();
  }
}

}  // namespace xlaunch
