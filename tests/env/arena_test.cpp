#include "env/worker/arena.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <random>
#include <span>
#include <vector>

namespace xlaunch {

TEST_CASE("an arena's blocks never overlap, and its holes join up again") {
  constexpr size_t range_bytes = 16 << 20;
  Arena arena(range_bytes);
  std::mt19937 random(1);
  std::vector<std::span<uint32_t>> blocks;
  const auto release = [&](size_t i) {
    REQUIRE(std::ranges::count(blocks[i], blocks[i].front()) == std::ssize(blocks[i]));
    arena.release(blocks[i].data());
    blocks.erase(blocks.begin() + i);
  };
  std::vector<const uint32_t*> edges;
  for (uint32_t mark = 0; mark < 2000; ++mark) {
    const size_t count = 1 + random() % 10000;
    blocks.emplace_back(static_cast<uint32_t*>(arena.allocate(count * sizeof(uint32_t))), count);
    std::ranges::fill(blocks.back(), mark);
    edges.insert(edges.end(), {blocks.back().data(), blocks.back().data() + count});
    if (blocks.size() > 40) release(random() % blocks.size());
  }
  const auto [lowest, highest] = std::ranges::minmax(edges);
  CHECK((highest - lowest) * sizeof(uint32_t) <= 2 << 20);
  while (!blocks.empty()) release(random() % blocks.size());
  CHECK(arena.allocate(range_bytes) != nullptr);
  CHECK(arena.allocate(1) == nullptr);
}

}  // namespace xlaunch
