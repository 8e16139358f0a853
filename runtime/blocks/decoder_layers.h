#pragma once

#include "runtime/blocks/block.h"
#include "runtime/blocks/parts.h"
#include "runtime/job/model/decoder_layers.h"

namespace xlaunch {

// The rows of a batch's `read_tokens`, and the way back to a row for each token.
inline at::Tensor read_rows(const at::Tensor& x, const TokenBatch& batch) {
  return x.index_select(0, batch.read_tokens);
}
inline at::Tensor among_zeros(const at::Tensor& rows, const TokenBatch& batch) {
  return rows.new_zeros({batch.ids.numel(), rows.size(1)}).index_copy_(0, batch.read_tokens, rows);
}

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
        adds_to_normed_(shape.adds_to_normed) {}

  at::Tensor operator()(const at::Tensor& x, const TokenBatch& batch,
                        SharedTensors& shared) const override {
    const Fork first = attention_norm_.fork(x);
    at::Tensor attended = attention_(first.normed, batch, shared);
    const Fork second = attention_dropout_.acts_on(batch)
                            ? mlp_norm_.fork(attention_dropout_(attended, batch, residual(first)))
                            : mlp_norm_.fork(residual(first), attended);
    attended.reset();
    return mlp_dropout_(mlp_(second.normed, batch), batch, residual(second));
  }

  at::Tensor as_last(const at::Tensor& x, const TokenBatch& batch,
                     SharedTensors& shared) const override {
    const Fork first = attention_norm_.fork(x);
    const at::Tensor attended = read_rows(attention_(first.normed, batch, shared), batch);
    const Fork second = mlp_norm_.fork(read_rows(residual(first), batch), attended);
    return among_zeros(residual(second).add(mlp_(second.normed, batch)), batch);
  }

 private:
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
};

}  // namespace xlaunch
