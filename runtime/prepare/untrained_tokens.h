#pragma once

#include <cstdint>
#include <vector>

#include "runtime/job/model/model_files.h"
#include "runtime/job/settings/job_spec.h"
#include "runtime/prepare/token_use.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace xlaunch {

// The tokens whose rows of the embedding and the head the job's adapter trains, in ascending order:
// those that the job adds, those of an adapter that it goes on from, and those that the data uses
// although `model` cannot tell their rows from others. No change to the layers between can make up
// for that. `model` has grown from `old_vocab_size` rows, and `tokenizer` may be null.
std::vector<int64_t> tokens_to_train(const ModelFiles& model, int64_t old_vocab_size,
                                     const tokenizer::Tokenizer* tokenizer, const TokenUse& use,
                                     const JobSpec& job);

}  // namespace xlaunch
