#pragma once

#include <cstdint>
#include <vector>

#include "runtime/data/examples/examples.h"

namespace xlaunch {

// How often the training examples hold each token of the vocabulary.
struct TokenUse {
  TokenUse(const Examples& data, int64_t vocab_size)
      : examples(data.size()), read(vocab_size), learnt(vocab_size) {
    for (int64_t row = 0; row < examples; ++row) {
      for (const int32_t id : data.input_ids(row)) ++read[id];
      for (const int32_t label : data.labels(row).subspan(1)) {
        if (is_target(label)) ++learnt[label];
      }
    }
  }

  bool learns(int64_t id) const { return id >= 0 && id < std::ssize(learnt) && learnt[id] > 0; }

  int64_t examples;
  std::vector<int64_t> read;
  std::vector<int64_t> learnt;
};

}  // namespace xlaunch
