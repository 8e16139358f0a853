#pragma once

#include <cstdint>
#include <vector>

#include "runtime/data/examples/examples.h"
#include "runtime/job/model/model_files.h"
#include "runtime/job/settings/job_spec.h"
#include "runtime/text/tokenizer/tokenizer.h"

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

// The tokens whose rows of the embedding and the head the job's adapter trains, in ascending order:
// those that the job adds, those of an adapter that it goes on from, and those that the data uses
// although `model` cannot tell their rows from others. No change to the layers between can make up
// for that. `model` has grown from `old_vocab_size` rows, and `tokenizer` may be null.
std::vector<int64_t> tokens_to_train(const ModelFiles& model, int64_t old_vocab_size,
                                     const tokenizer::Tokenizer* tokenizer, const TokenUse& use,
                                     const JobSpec& job);

}  // namespace xlaunch
