#include "runtime/blocks/decoder_layers.h"

#include <optional>

#include "runtime/blocks/attention.h"

namespace xlaunch {
namespace {

class SandwichLayer final : public Block {
 public:
  SandwichLayer(const Scope& scope, const SandwichLayerShape& shape)
      : attention_(scope, shape.attention),
        after_attention_(scope, shape.after_attention),
        mlp_(scope, shape.mlp),
        after_mlp_(scope, shape.after_mlp),
        tail_(scope) {
    if (shape.before_attention) before_attention_.emplace(scope, *shape.before_attention);
    if (shape.before_mlp) before_mlp_.emplace(scope, *shape.before_mlp);
  }

  at::Tensor operator()(const at::Tensor& x, const TokenBatch& batch,
                        SharedTensors& shared) const override {
    const Fork first = fork(before_attention_, x);
    return tail_(first.stream, attention_(first.normed, batch, shared), batch,
                 std::bind_front(&SandwichLayer::feed_forward, this));
  }

 private:
  at::Tensor feed_forward(const at::Tensor& stream, at::Tensor attended,
                          const TokenBatch& batch) const {
    const Fork second = fork(before_mlp_, stream, after_attention_(attended).value);
    attended.reset();
    return second.stream.add(after_mlp_(mlp_(second.normed, batch)).value);
  }

  static Fork fork(const std::optional<Norm>& norm, const at::Tensor& x,
                   const at::Tensor& addend = {}) {
    if (norm) return norm->fork(x, addend);
    const at::Tensor sum = addend.defined() ? x.add(addend) : x;
    return {sum, Remakeable::kept(sum)};
  }

  std::optional<Norm> before_attention_;
  SelfAttention attention_;
  Norm after_attention_;
  std::optional<Norm> before_mlp_;
  Mlp mlp_;
  Norm after_mlp_;
  LayerTail tail_;
};

class ParallelLayer final : public Block {
 public:
  ParallelLayer(const Scope& scope, const ParallelLayerShape& shape)
      : attention_norm_(scope, shape.attention_norm),
        attention_(scope, shape.attention),
        mlp_(scope, shape.mlp),
        dropout_(shape.dropout, scope.prefix + "mlp"),
        tail_(scope) {
    if (shape.mlp_norm) mlp_norm_.emplace(scope, *shape.mlp_norm);
  }

  at::Tensor operator()(const at::Tensor& x, const TokenBatch& batch,
                        SharedTensors& shared) const override {
    const Fork first = attention_norm_.fork(x);
    return tail_(first.stream, attention_(first.normed, batch, shared), batch,
                 std::bind_front(&ParallelLayer::feed_forward, this));
  }

 private:
  at::Tensor feed_forward(const at::Tensor& stream, const at::Tensor& attended,
                          const TokenBatch& batch) const {
    const Fork second = (mlp_norm_ ? *mlp_norm_ : attention_norm_).fork(stream);
    return dropout_(attended.add(mlp_(second.normed, batch)), batch, second.stream);
  }

  Norm attention_norm_;
  SelfAttention attention_;
  std::optional<Norm> mlp_norm_;
  Mlp mlp_;
  Dropout dropout_;
  LayerTail tail_;
};

const BlockKind sequential_layer =
    BlockKind::of<SequentialLayerShape, PreNormLayer<SelfAttention, Mlp>>();
const BlockKind sandwich_layer = BlockKind::of<SandwichLayerShape, SandwichLayer>();
const BlockKind parallel_layer = BlockKind::of<ParallelLayerShape, ParallelLayer>();

}  // namespace
}  // namespace xlaunch
