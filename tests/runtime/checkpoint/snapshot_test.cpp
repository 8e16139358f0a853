#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "runtime/snapshot/checked_copy.h"
#include "runtime/snapshot/label.h"
#include "runtime/snapshot/slot_space.h"

namespace xlaunch {
namespace {

SnapshotLabel label_of(SnapshotId id, const std::vector<std::string>& names) {
  SnapshotLabel label{id, 3, {.step = 10 * id.serial, .learner_state = "{}", .driver_state = "{}"}};
  for (const std::string& name : names) label.manifest.files.push_back({"shard-" + name});
  label.manifest.files.push_back({"only-with-" + names.front()});
  return label;
}

TEST_CASE("a checked copy is exact at any alignment, and finds any value that is not finite") {
  const size_t width = GENERATE(1, 2, 4);
  std::mt19937 random(7);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<std::byte> values(random() % 3000 * width);
    std::ranges::generate(values, [&] { return static_cast<std::byte>(random()); });
    // The exponent's lowest bit.
    for (size_t at = width - 2; width > 1 && at < values.size(); at += width) {
      values[at] &= std::byte{0x7f};
    }
    const size_t offset = random() % 200;
    std::vector<std::byte> target(offset + values.size() + 1, std::byte{9});
    std::vector<std::byte> expected = target;
    std::ranges::copy(values, &expected[offset]);
    REQUIRE(copy_if_finite(&target[offset], values, width));
    REQUIRE(std::ranges::equal(target, expected));

    if (width == 1 || values.empty()) continue;
    const size_t end = (random() % (values.size() / width) + 1) * width;
    values[end - 2] |= std::byte{0x80};
    values[end - 1] |= std::byte{0x7f};
    REQUIRE_FALSE(copy_if_finite(&target[offset], values, width));
  }
}

TEST_CASE("the newest snapshot counts of which all shards are somewhere") {
  const std::string first = make_offer({label_of({0, 8}, {"a", "b"}), label_of({0, 9}, {"a"})});
  const std::string second = make_offer({label_of({0, 8}, {"b", "c"}), label_of({0, 9}, {"b"})});
  const auto whole = find_newest_whole({first, make_offer({}), second});
  REQUIRE(whole);
  CHECK(whole->step == 80);
  CHECK(whole->holders.at("shard-b") == std::vector<int64_t>{0, 2});
  CHECK(find_newest_whole({first, second, make_offer({label_of({0, 9}, {"c"})})})->step == 90);
  // Parts of one step from two attempts may differ by rounding, or in their layout.
  CHECK(find_newest_whole({first, second, make_offer({label_of({1, 9}, {"c"})})})->step == 80);
  CHECK(find_newest_whole({first, second, make_offer({label_of({1, 1}, {"a", "b", "c"})})})->step ==
        10);
  CHECK_FALSE(find_newest_whole({first}));
}

TEST_CASE("a slot counts only while it is sealed, and keeps its snapshot when it grows") {
  const Vault vault = Vault::create(1);
  // Past a window and a huge page, at an odd place.
  const std::vector<std::byte> values(11'000'003, std::byte{5});
  constexpr int64_t offset = SnapshotSlot::first_offset + 3;
  const int64_t end = offset + std::ssize(values);
  REQUIRE(vault.slots().front().medium() == Medium::memory);
  for (const SnapshotSlot& slot : vault.slots()) {
    {
      SlotSpace space(slot, end, 1);
      CHECK(slot.held_bytes() >= end);
      REQUIRE(space.put(offset, std::span(values).first(100), 1));
      REQUIRE(space.put(offset + 100, std::span(values).subspan(100), 1));
      CHECK_FALSE(vault.holds_snapshot());
      slot.seal(end, label_of({2, 3}, {"a"}).serialize());
    }
    const SlotSpace larger(slot, 2 * end, 1);
    CHECK(read_labels(vault.slots()).at(0).id == SnapshotId{2, 3});
    std::vector<std::byte> read(values.size());
    slot.file().read_at(offset, read.data(), read.size());
    CHECK(std::ranges::equal(read, values));
    slot.unseal();
    CHECK_FALSE(vault.holds_snapshot());
    slot.release();
    CHECK(slot.held_bytes() == 0);
  }
}

}  // namespace
}  // namespace xlaunch
