#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/stage/pool.h"
#include "runtime/tensors/random.h"

namespace xlaunch {

class Decoding;
struct SharedPrefixes;
struct Teaching;
struct TeamShare;
struct TokenNotes;

// Examples joined end to end, without padding. One that begins as an earlier one does may borrow
// those tokens from it, and then owns only the rest. Tensors are int64 and on the device.
struct TokenBatch {
  at::Tensor ids;        // [tokens]
  at::Tensor positions;  // [tokens], from 0 in each example
  // Example e owns tokens offsets[e] to offsets[e + 1].
  std::vector<int64_t> offsets;
  // For each target of each example in turn: the token that predicts it, and its id.
  at::Tensor predictors;
  at::Tensor targets;
  // Example e has targets target_offsets[e] to target_offsets[e + 1].
  std::vector<int64_t> target_offsets;
  // If defined, the only tokens whose final states are read: the distinct predictors.
  at::Tensor read_tokens;
  // Null if no example borrows anything.
  std::shared_ptr<const SharedPrefixes> shared_prefixes;
  // One for each example, from the seed, the step and its row. Empty in evaluation: no dropout.
  std::vector<RandomKey> dropout_keys;
  // The row of the data that each example lies in. A row's examples are neighbours, in order.
  std::vector<int64_t> rows;
  // The update's, if it has one.
  std::shared_ptr<Pool> pool;
  // What divides the logits before the softmax.
  float temperature = 1;
  // For so many targets, and at least one chunk, scoring keeps the logits for the backward walk.
  int64_t kept_logits = 0;
  // If there is one, the head fills it in the first time that it scores the batch.
  std::shared_ptr<TokenNotes> notes;
  // If there is one, a target's score is the divergence from a teacher, not a log-probability.
  std::shared_ptr<const Teaching> teaching;
  // If there is one, each example goes on from tokens that earlier batches held.
  std::shared_ptr<Decoding> decoding;
  // If there is one, this rank runs only some of the tokens, and the rest of its team the others.
  std::shared_ptr<const TeamShare> share;
  // Whether the stage that has it runs for the second time, when only its graph is of any use.
  bool is_recomputed = false;

  // A stretch is a batch of some neighbouring tokens of another, for all that works on single
  // tokens. It has no examples and no targets, and must not outlive that `whole`.
  TokenBatch stretch(int64_t first, int64_t count) const;
  const TokenBatch* whole = nullptr;
  int64_t first_in_whole = 0;
  // From a row for each token of the whole to one for each of the stretch.
  at::Tensor part_of(const at::Tensor& x) const { return x.narrow(0, first_in_whole, ids.numel()); }

  // As in SharedPrefixes. Undefined if no token is shared.
  at::Tensor uses() const;
  // With the tokens that it borrows.
  int64_t length_of(size_t example) const;

  // A random number for each token, from its example's key, as kernels::Dropout takes them. They
  // are made when first asked for, and kept in `made_counters`.
  const at::Tensor& dropout_counters() const;
  mutable at::Tensor made_counters;
};

}  // namespace xlaunch
