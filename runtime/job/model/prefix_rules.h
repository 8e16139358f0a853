#pragma once

#include <cstdint>
#include <limits>
#include <set>

namespace xlaunch {

struct ModelConfig;

// A few numbers are kept for each borrowed token too, so a micro-batch stands for at most so many
// times the tokens that it may hold.
inline constexpr int64_t most_rows_per_token = 16;

// When a model computes the same for the tokens that two examples begin with, so that those can run
// once for both.
struct PrefixRules {
  static PrefixRules of(const ModelConfig& model);

  // For batches that also go through another model, without its dropout.
  PrefixRules with(const PrefixRules& other) const;
  // Only examples whose lengths are of one class may share tokens.
  int64_t class_of(int64_t length) const;

  bool allows_sharing = false;
  // Dropout gives the same tokens of two examples different values.
  bool is_noisy = false;
  // Tokens that predict nothing count too: a router's load is of all, and a classifier reads the
  // last.
  bool needs_all_tokens = false;
  // Under LongRoPE, the lengths beyond which all of an example's positions are turned otherwise.
  std::set<int64_t> length_limits;
  // About the length at which attention along an example takes as long as all the rest.
  int64_t attention_parity = std::numeric_limits<int64_t>::max();
  // The memory plan has counted on one micro-batch, if sharing makes the rows fit into one.
  bool avoids_accumulation = false;
};

}  // namespace xlaunch
