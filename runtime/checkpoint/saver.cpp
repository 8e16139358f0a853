#include "runtime/checkpoint/saver.h"

#include "env/base/file.h"
#include "env/machine/machine.h"
#include "runtime/folder/drafts.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/owner.h"
#include "runtime/formats/digest.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;

// Half of this rank's share of the free memory, so that copying its state never fills the node.
int64_t room_for_copy(int local_ranks) {
  return available_memory_bytes() / local_ranks / 2;
}

void write_checkpoint(Group& group, const FolderOwner& owner, Manifest& manifest,
                      ShardWriter& shard, const Companions& companions) {
  const fs::path folder = checkpoint_path(owner.path(), manifest.step);
  const fs::path draft = draft_of(folder);
  group.from_first([&] {
    fs::remove_all(draft);
    fs::create_directories(draft);
    for (const ManifestFile& file : manifest.files) link_or_copy(file.source, draft / file.name);
    return "";
  });
  const auto shards = group.together([&] { return shard.write(draft).serialize(); });
  group.from_first([&] {
    for (const std::string& text : shards) manifest.files.push_back(ManifestFile::parse(text));
    for (const auto& [file, content] : companions) {
      fs::create_directories((draft / file).parent_path());
      write_file_atomically(draft / file, content);
      manifest.files.push_back({file, std::ssize(content), Digest().append(content).checksum()});
    }
    manifest.write(draft);
    if (!owner.is_held()) fail("its folder was removed or taken by another job");
    publish_checkpoint(folder);
    return "";
  });
}

void abandon(Group& group, const FolderOwner& owner, const fs::path& folder) {
  std::error_code ignored;
  if (owner.is_held()) fs::remove_all(draft_of(folder), ignored);
  group.barrier();
}

}  // namespace

Saver::Saver(Group& background, Heartbeat& heartbeat, int local_ranks)
    : background_(background), heartbeat_(heartbeat), local_ranks_(local_ranks) {}

void Saver::start(const FolderOwner& owner, Manifest manifest, const std::vector<LiveSlice>& slices,
                  const Companions& companions, bool may_fail) {
  finish();
  problem_.clear();
  const auto began = Clock::now();
  current_ = {.step = manifest.step};
  shard_ = std::make_unique<ShardWriter>(background_.rank(), background_.size(), slices);
  writing_ = std::async(std::launch::async, [this, began, &owner, manifest = std::move(manifest),
                                             companions, may_fail]() mutable {
    try {
      shard_->leave_device(room_for_copy(local_ranks_));
      write_checkpoint(background_, owner, manifest, *shard_, companions);
    } catch (const PeerError&) {
      throw;
    } catch (const std::runtime_error& error) {
      const fs::path folder = checkpoint_path(owner.path(), manifest.step);
      abandon(background_, owner, folder);
      if (may_fail) return Written{.problem = error.what()};
      // A restart would only train up to the same full disk again.
      refuse("{} was not saved, and older checkpoints are intact: {}", folder.string(),
             error.what());
    }
    return Written{Clock::now() - began};
  });
  current_.stalled = Clock::now() - began;
}

void Saver::release_slices() {
  if (!writing_.valid()) return;
  const int64_t room_bytes = room_for_copy(local_ranks_);
  wait_until([&] { return shard_->try_detach(room_bytes); });
}

void Saver::finish() {
  wait_until([] { return false; });
}

bool Saver::poll() {
  if (writing_.valid() && writing_.wait_for(0s) == std::future_status::ready) {
    Written written = writing_.get();
    current_.writing = written.time;
    problem_ = std::move(written.problem);
    if (problem_.empty()) published_.push_back(current_);
    shard_.reset();
  }
  return !writing_.valid();
}

// Also returns when the writing thread ends. Beats only as bytes move, so that a hung file
// system is seen as a hang.
void Saver::wait_until(const std::function<bool()>& condition) {
  if (!writing_.valid()) return;
  const auto began = Clock::now();
  for (int64_t seen_bytes = -1;
       !condition() && writing_.wait_for(1ms) != std::future_status::ready;) {
    if (const int64_t bytes = shard_->moved_bytes(); std::exchange(seen_bytes, bytes) != bytes) {
      heartbeat_.enter(Phase::saving, current_.step);
    }
  }
  current_.stalled += Clock::now() - began;
  poll();
}

}  // namespace xlaunch
