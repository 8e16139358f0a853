#pragma once

#include <array>
#include <cstdint>

#include "runtime/tensors/random.h"

namespace xlaunch::kernels {

// How LoRA adapts a projection whose weight may stack several: queries, keys and values, say. Each
// adapted part has an A [rank, inputs], a B [rows, rank] and a dropout of its own. `down` stacks
// the As and `up` the Bs, and between them lie the `inner` activations [tokens, parts * rank].
struct LowRankParts {
  struct Part {
    int64_t first_output = 0;
    int64_t first_of_up = 0;
    int64_t rows = 0;
    RandomKey dropout_key;
  };
  static constexpr int most = 4;

  std::array<Part, most> each{};
  int count = 0;
  int64_t rank = 0;
  // The projection's, adapted or not.
  int64_t outputs = 0;
  float scale = 1;

  // As in Dropout, with each part's key.
  float dropout = 0;
  int64_t first_column = 0;

  // Whether the one B is already [outputs, parts * rank].
  bool is_single() const { return count == 1 && each[0].rows == outputs; }
};

}  // namespace xlaunch::kernels
