#include "runtime/job/model/decoder_layers.h"

#include <optional>

#include "runtime/blocks/attention.h"
#include "runtime/blocks/block.h"
#include "runtime/blocks/parts.h"

namespace xlaunch {
namespace {

class SequentialLayer final : public Block {
 public:
  SequentialLayer(const Scope& scope, const SequentialLayerShape& shape)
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

 private:
  const at::Tensor& residual(const Fork& fork) const {
    return adds_to_normed_ ? fork.normed.value : fork.stream;
  }

  Norm attention_norm_;
  SelfAttention attention_;
  Dropout attention_dropout_;
  Norm mlp_norm_;
  Mlp mlp_;
  Dropout mlp_dropout_;
  bool adds_to_normed_;
};

class ParallelLayer final : public Block {
 public:
  ParallelLayer(const Scope& scope, const ParallelLayerShape& shape)
      : attention_norm_(scope, shape.attention_norm),
        attention_(scope, shape.attention),
        mlp_(scope, shape.mlp),
        dropout_(shape.dropout, scope.prefix + "mlp") {
    if (shape.mlp_norm) mlp_norm_.emplace(scope, *shape.mlp_norm);
  }

  at::Tensor operator()(const at::Tensor& x, const TokenBatch& batch,
                        SharedTensors& shared) const override {
    const Fork first = attention_norm_.fork(x);
    const at::Tensor attended = attention_(first.normed, batch, shared);
    const Fork second = mlp_norm_ ? mlp_norm_->fork(first.stream) : first;
    return dropout_(attended.add(mlp_(second.normed, batch)), batch, second.stream);
  }

 private:
  Norm attention_norm_;
  SelfAttention attention_;
  std::optional<Norm> mlp_norm_;
  Mlp mlp_;
  Dropout dropout_;
};

const BlockKind sequential_layer = BlockKind::of<SequentialLayerShape, SequentialLayer>();
const BlockKind parallel_layer = BlockKind::of<ParallelLayerShape, ParallelLayer>();

}  // namespace
}  // namespace xlaunch
