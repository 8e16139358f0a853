#pragma once

#include <cstdint>
#include <string>

#include "runtime/job/model/block_shape.h"

namespace xlaunch {

// The gated delta rule, which takes attention's place in a layer: each head keeps a state of fixed
// size in place of all earlier keys and values. runtime/blocks/delta_rule.h has its equations.
struct DeltaRuleShape {
  void declare(BlockShape& block) const;
  // A value head reads its values, their gates, a strength and a step.
  MixerHeads heads() const {
    return {value_heads, value_heads / key_heads, 2 * value_dim + 2, 2 * key_dim, value_dim};
  }

  int64_t key_heads = 0;
  int64_t value_heads = 0;  // a multiple of key_heads
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  // How many tokens the convolution sees.
  int64_t taps = 0;
  float epsilon = 0;

  // Its four modules give: queries, keys and values; the output's gate; strengths; time steps.
  LinearShape input;
  std::string convolution;
  // Two tensors with a number for each value head. A token's decay is
  // exp(-exp(log_rates) * softplus(time step + step_bias)).
  std::string log_rates;
  std::string step_bias;
  std::string norm;
  LinearShape output;
};

}  // namespace xlaunch
