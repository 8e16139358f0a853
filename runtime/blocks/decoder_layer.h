#pragma once

#include <optional>
#include <string>

#include "runtime/blocks/attention.h"
#include "runtime/blocks/layers.h"
#include "runtime/blocks/linear.h"

namespace xlaunch {

// Attention and an MLP, of the parts and with the wiring that the config names.
class DecoderLayer {
 public:
  DecoderLayer(const ModelConfig& config, const Parameters& parameters, int64_t index,
               const Positions& positions);

  // x is [tokens, hidden].
  at::Tensor operator()(const at::Tensor& x, const Angles& angles, const TokenBatch& batch) const;

 private:
  at::Tensor attend(const Remakeable& x, const Angles& angles, const TokenBatch& batch) const;
  at::Tensor mlp(const Remakeable& x, const TokenBatch& batch) const;
  const at::Tensor& residual(const Fork& fork) const;

  std::string scope_;
  Wiring wiring_;
  MlpKind mlp_kind_;
  Norm attention_norm_;
  Linear qkv_;
  SelfAttention attention_;
  Linear attention_output_;
  Dropout attention_dropout_;
  std::optional<Norm> mlp_norm_;
  Linear up_;
  Linear down_;
  Dropout mlp_dropout_;
};

}  // namespace xlaunch
