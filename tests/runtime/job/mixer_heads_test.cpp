#include "runtime/job/model/mixer_heads.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <vector>

namespace xlaunch::test {

TEST_CASE("The pieces of a team hold each head once, and each is a mixer of its own") {
  const int64_t kv_heads = GENERATE(1, 2, 3, 8);
  const int64_t group = GENERATE(1, 3, 4, 7);
  const int64_t ranks = GENERATE(1, 2, 3, 5, 16);
  const auto heads = MixerHeads::of_attention(kv_heads * group, kv_heads, 8);
  std::vector<int> uses(heads.count);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    int64_t own = 0;
    for (const IndexRange piece : heads.pieces_of(rank, ranks)) {
      const int64_t groups = heads.groups_of(piece).count;
      CHECK((groups == 1 || piece.count == groups * group));
      for (int64_t i = 0; i < piece.count; ++i) ++uses[piece.first + i];
      own += piece.count;
    }
    CHECK(own * ranks < heads.count + ranks);
  }
  CHECK(uses == std::vector<int>(heads.count, 1));
}

}  // namespace xlaunch::test
