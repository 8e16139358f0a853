#pragma once

#include <functional>

#include "runtime/blocks/block.h"
#include "runtime/blocks/long_rows/tiles.h"
#include "runtime/blocks/parts.h"
#include "runtime/job/model/decoder_layers.h"

namespace xlaunch {

// `Mixer` is called as SelfAttention is, and `FeedForward` as Mlp.
template <class Mixer, class FeedForward>
class PreNormLayer final : public Block {
 public:
  template <class MixerShape, class FeedForwardShape>
  PreNormLayer(const Scope& scope, const PreNormLayerShape<MixerShape, FeedForwardShape>& shape)
      : attention_norm_(scope, shape.attention_norm),
        attention_(scope, shape.attention),
        attention_dropout_(shape.attention_dropout, scope.prefix + "attention"),
        mlp_norm_(scope, shape.mlp_norm),
        mlp_(scope, shape.mlp),
        mlp_dropout_(shape.mlp_dropout, scope.prefix + "mlp"),
        adds_to_normed_(shape.adds_to_normed),
        tail_(scope) {}

  at::Tensor operator()(const at::Tensor& x, const TokenBatch& batch,
                        SharedTensors& shared) const override {
    const Fork first = attention_norm_.fork(x);
    return tail_(residual(first), attention_(first.normed, batch, shared), batch,
                 std::bind_front(&PreNormLayer::feed_forward, this));
  }

 private:
  at::Tensor feed_forward(const at::Tensor& stream, at::Tensor attended,
                          const TokenBatch& batch) const {
    const Fork second = attention_dropout_.acts_on(batch)
                            ? mlp_norm_.fork(attention_dropout_(attended, batch, stream))
                            : mlp_norm_.fork(stream, attended);
    attended.reset();
    return mlp_dropout_(mlp_(second.normed, batch), batch, residual(second));
  }

  const at::Tensor& residual(const Fork& fork) const {
    return adds_to_normed_ ? fork.normed.value : fork.stream;
  }

  Norm attention_norm_;
  Mixer attention_;
  Dropout attention_dropout_;
  Norm mlp_norm_;
  FeedForward mlp_;
  Dropout mlp_dropout_;
  bool adds_to_normed_;
  LayerTail tail_;
};

}  // namespace xlaunch
