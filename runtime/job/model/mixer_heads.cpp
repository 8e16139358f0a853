#include "runtime/job/model/mixer_heads.h"

#include <algorithm>

#include "runtime/tensors/slice.h"

namespace xlaunch {

IndexRange MixerHeads::groups_of(IndexRange heads) const {
  const int64_t first = heads.first / group;
  return {first, divide_up(heads.first + heads.count, group) - first};
}

int64_t MixerHeads::inputs_of(IndexRange heads) const {
  return heads.count * inputs_of_head + groups_of(heads).count * inputs_of_group;
}

std::vector<IndexRange> MixerHeads::pieces_of(int64_t rank, int64_t ranks) const {
  int64_t first = cut(count, rank, ranks);
  const int64_t end = cut(count, rank + 1, ranks);
  std::vector<IndexRange> pieces;
  for (const int64_t bound : {std::min(round_up(first, group), end), end / group * group, end}) {
    if (bound <= first) continue;
    pieces.push_back({first, bound - first});
    first = bound;
  }
  // The largest come first, so that all ranks work on theirs at the same time.
  std::ranges::stable_sort(pieces, std::greater(), &IndexRange::count);
  return pieces;
}

}  // namespace xlaunch
