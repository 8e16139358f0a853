#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "runtime/blocks/autograd.h"
#include "runtime/blocks/block.h"
#include "runtime/blocks/linear.h"
#include "runtime/blocks/prefixes/forks.h"
#include "runtime/job/model/delta_rule.h"
#include "runtime/kernels/delta_rule.h"

namespace xlaunch {

// The gated delta rule over this rank's share of the heads. Neither its state nor its convolution
// reaches from one example into the next.
class GatedDeltaRule {
 public:
  GatedDeltaRule(const Scope& scope, const DeltaRuleShape& shape);

  at::Tensor operator()(const Remakeable& x, const TokenBatch& batch, SharedTensors& shared) const;

 private:
  // Views of the input projection, or of its gradient.
  struct Columns {
    at::Tensor qkv;
    at::Tensor output_gate;
    at::Tensor strengths;  // before their sigmoid
    at::Tensor steps;      // before their bias and softplus
  };

  Columns columns_of(const at::Tensor& projected) const;
  kernels::DeltaRule rule_for(const std::vector<int64_t>& offsets) const;
  kernels::DeltaRule rule_for(const Bundle& bundle, const at::Tensor& fork_states) const;
  // In fp32: the logarithms of each token's strengths and decays.
  at::Tensor gates_of(const Columns& input) const;
  void gates_backward(const at::Tensor& d_gates, const at::Tensor& gates, const Columns& input,
                      const Columns& grad) const;

  Remakeable mix(const at::Tensor& projected, const TokenBatch& batch) const;
  // The rule's output before its norm, and the way back from after that norm.
  Mixed recall(const at::Tensor& projected, const TokenBatch& batch) const;
  // Zeros for the state at each fork, or for its gradient. Undefined if there are no forks.
  at::Tensor new_fork_states(const Forks& forks, const at::Tensor& like) const;
  // The rule's output for a bundle. Adds the states at the forks where its pieces end.
  at::Tensor advance(const at::Tensor& projected, const Bundle& bundle,
                     const at::Tensor& fork_states) const;
  at::Tensor normed(const at::Tensor& recalled, const at::Tensor& projected) const;

  // For a batch that a team splits.
  at::Tensor mix_with_team(const at::Tensor& projected, const TokenBatch& batch) const;
  // What some value heads read of the input projection. The first three ranges are also their
  // channels of the convolution.
  std::vector<IndexRange> columns_read_by(IndexRange heads) const;
  Mixed mix_heads(IndexRange heads, const at::Tensor& columns, const TokenBatch& whole) const;

  // Returns the gradient of `projected`, and overwrites dy. `recalled` is the rule's output.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& projected, const at::Tensor& recalled,
                      const Bundle& bundle, const kernels::DeltaRule& rule) const;

  // As mix(), for examples that go on from earlier batches.
  at::Tensor mix_on(const at::Tensor& projected, const TokenBatch& batch,
                    SharedTensors& shared) const;
  at::Tensor convolve_on(const at::Tensor& x, const TokenBatch& batch, SharedTensors& shared) const;

  Linear input_;
  Linear output_;
  TensorAxis axis_;
  Parameter filters_;
  Parameter log_rates_;
  Parameter step_bias_;
  Parameter norm_;
  float epsilon_;
  kernels::DeltaRule sizes_;
  MixerHeads heads_;
  // In a Decoding: the rule's states, and the convolution's last inputs.
  std::string states_name_;
  std::string history_name_;
};

}  // namespace xlaunch
