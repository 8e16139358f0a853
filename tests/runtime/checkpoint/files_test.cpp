#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "env/base/file.h"
#include "runtime/checkpoint/shard_writer.h"
#include "runtime/checkpoint/slice_reader.h"
#include "runtime/folder/drafts.h"
#include "runtime/formats/digest.h"
#include "runtime/formats/output_folder.h"
#include "runtime/snapshot/slice_copier.h"
#include "tests/runtime/engine/late_device.h"
#include "tests/support/scratch.h"
#include "tests/support/torch_check.h"
// After that, because it includes Catch2.
#include "tests/support/refusal.h"

namespace xlaunch {

TEST_CASE("a shard leaves a device on its own stream, once the last update is done") {
  const test::Scratch scratch;
  const bool has_room = GENERATE(false, true);
  // It fills both pinned buffers, and one of them again.
  const Slice whole{.name = "w", .count = 5'000'001};
  const at::Tensor values = at::arange(whole.count, at::kFloat);
  const at::Tensor expected = values.clone();
  fs::path path;
  {
    const test::LateDevice device;
    test::LateDevice::touch(values);
    ShardWriter writer(0, 1, {{"weights", whole, values}});
    // The training thread never copies from a device itself.
    CHECK_FALSE(writer.try_detach(/*room_bytes=*/1 << 30));
    writer.leave_device(/*room_bytes=*/4 * whole.count - (has_room ? 0 : 1));
    CHECK(writer.try_detach(/*room_bytes=*/0) == has_room);
    if (has_room) values.zero_();
    path = scratch.path() / writer.write(scratch.path()).name;
    CHECK(writer.try_detach(/*room_bytes=*/0));
    CHECK(device.queued() > 0);
    CHECK(device.blocking_copies() == 0);
    CHECK(device.races() == 0);
  }
  SliceReader reader;
  reader.add(whole, read_safetensors_header(path).at("weights/w"));
  reader.read(whole, values.zero_());
  CHECK(values.equal(expected));
}

TEST_CASE("a snapshot leaves a device on its own stream, once the last update is done") {
  // The first is longer than one piece, and leaves the second at an odd place.
  const at::Tensor codes = at::arange(17'000'001, at::kInt).to(at::kByte);
  const at::Tensor weights = at::arange(1001, at::kFloat);
  const std::vector<LiveSlice> slices{{"exp_avg", {}, codes}, {"weights", {}, weights}};
  const Vault vault = Vault::create(1);
  const SnapshotSlot& slot = vault.slots().front();
  constexpr int64_t offset = SnapshotSlot::first_offset;
  SlotSpace space(slot, offset + codes.numel() + 4 * weights.numel(), 1);
  {
    const test::LateDevice device;
    SliceCopier copier;
    for (const bool is_finite : {false, true}) {
      weights.data_ptr<float>()[1000] = is_finite ? 7 : INFINITY;
      test::LateDevice::touch(weights);
      copier.follow_update(slices);
      CHECK(copier.copy(slices, space, offset, [] {}) == is_finite);
    }
    CHECK(device.queued() > 0);
    CHECK(device.blocking_copies() == 0);
    CHECK(device.races() == 0);
  }
  int64_t at = offset;
  for (const at::Tensor& expected : {codes, weights}) {
    const at::Tensor read = at::empty(expected.sizes(), expected.scalar_type());
    slot.file().read_at(at, read.data_ptr(), read.nbytes());
    at += static_cast<int64_t>(read.nbytes());
    CHECK(read.equal(expected));
  }
}

TEST_CASE("a shard holds the values as they were when it was detached") {
  const test::Scratch scratch;
  // Longer than a piece, a chunk and a block.
  const Slice whole{.name = "w", .count = 1'300'001};
  const at::Tensor values = at::arange(whole.count, at::kFloat);
  const at::Tensor expected = values.clone();
  ShardWriter writer(0, 1, {{"weights", whole, values}});
  CHECK_FALSE(writer.try_detach(/*room_bytes=*/1 << 20));
  REQUIRE(writer.try_detach(/*room_bytes=*/1 << 30));
  values.zero_();

  const ManifestFile written = writer.write(scratch.path());
  const fs::path path = scratch.path() / written.name;
  CHECK(written.bytes == static_cast<int64_t>(fs::file_size(path)));
  CHECK(written.checksum == Digest().append_file(path).checksum());
  SliceReader reader;
  reader.add(whole, read_safetensors_header(path).at("weights/w"));
  reader.read(whole, values);
  CHECK(values.equal(expected));

  // Columns 3 to 8 of a [130000, 10] tensor, but for the first two elements.
  const Slice columns{"w", 3, 5, 10, 2, 130'000 * 5 - 2};
  const at::Tensor block = at::empty({columns.count});
  reader.read(columns, block);
  CHECK(block.equal(expected.slice(0, 0, -1).view({-1, 10}).slice(1, 3, 8).flatten().slice(0, 2)));
  CHECK_REFUSED(reader.read(whole.part(whole.count - 1, whole.count + 1), block),
                "do not cover it");
}

TEST_CASE("pruning keeps the newest, the best, and anything later") {
  const test::Scratch scratch;
  for (const int step : {1, 2, 3, 4, 5, 10}) {
    scratch.write(fmt::format("checkpoint-{}/file", step), "");
  }
  scratch.write("checkpoint-mine/file", "");
  prune_checkpoints(scratch.path(), 5, 3, 2);
  CHECK(checkpoint_steps(scratch.path()) == std::vector<int64_t>{10, 5, 4, 2});
  prune_checkpoints(scratch.path(), 5, 1, 2);
  CHECK(checkpoint_steps(scratch.path()) == std::vector<int64_t>{10, 5, 2});
  CHECK(fs::exists(scratch.path() / "checkpoint-mine/file"));
}

}  // namespace xlaunch
