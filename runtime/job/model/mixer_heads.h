#pragma once

#include <cstdint>
#include <vector>

namespace xlaunch {

// Some neighbouring heads, or columns.
struct IndexRange {
  int64_t first = 0;
  int64_t count = 0;
};

// The heads of a mixer, which is the part of a layer that looks along an example. Each head can be
// computed alone, from its own inputs and those of its group.
struct MixerHeads {
  int64_t count = 0;
  // So many neighbours share their keys.
  int64_t group = 1;
  // Elements for each token.
  int64_t inputs_of_head = 0;
  int64_t inputs_of_group = 0;
  int64_t outputs_of_head = 0;

  static MixerHeads of_attention(int64_t heads, int64_t kv_heads, int64_t head_dim) {
    return {heads, heads / kv_heads, head_dim, 2 * head_dim, head_dim};
  }

  // The groups that some heads belong to.
  IndexRange groups_of(IndexRange heads) const;
  int64_t inputs_of(IndexRange heads) const;
  int64_t inputs() const { return inputs_of({0, count}); }
  int64_t outputs() const { return count * outputs_of_head; }

  // The heads that one of so many ranks computes, in up to three pieces. Each piece is whole groups
  // or lies within one, so that it is a mixer of its own.
  std::vector<IndexRange> pieces_of(int64_t rank, int64_t ranks) const;
};

}  // namespace xlaunch
