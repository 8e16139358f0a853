#include "runtime/job/model/gemma4_layer.h"

#include <functional>
#include <optional>

#include "runtime/blocks/autograd.h"
#include "runtime/blocks/gemma4/layer_inputs.h"
#include "runtime/blocks/gemma4/sharing_attention.h"
#include "runtime/blocks/gemma4/side_experts.h"
#include "runtime/blocks/long_rows/tiles.h"
#include "runtime/blocks/parts.h"

namespace xlaunch {
namespace {

class Gemma4Layer final : public Block {
 public:
  Gemma4Layer(const Scope& scope, const Gemma4LayerShape& shape)
      : before_attention_(scope, shape.before_attention),
        attention_(scope, shape.attention),
        after_attention_(scope, shape.after_attention),
        before_mlp_(scope, shape.before_mlp),
        mlp_(scope, shape.mlp),
        after_mlp_(scope, shape.after_mlp),
        scalar_(scope.parameter(shape.scalar).value),
        tail_(scope, /*goes_on=*/shape.input_branch.has_value()) {
    if (shape.experts) experts_.emplace(scope, *shape.experts);
    if (shape.input_branch) input_branch_.emplace(scope, *shape.input_branch);
  }

  at::Tensor operator()(const at::Tensor& x, const TokenBatch& batch,
                        SharedTensors& shared) const override {
    const Fork first = before_attention_.fork(x);
    at::Tensor y = tail_(first.stream, attention_(first.normed, batch, shared), batch,
                         std::bind_front(&Gemma4Layer::feed_forward, this));
    if (input_branch_) y = y.add((*input_branch_)(y, batch, shared));
    // Autograd must not save the scalar: the engine refills its memory before the backward pass.
    return with_backward(y, y.detach().mul(scalar_),
                         [this](const at::Tensor& dy) { return dy.mul(scalar_); });
  }

 private:
  at::Tensor feed_forward(const at::Tensor& stream, const at::Tensor& attended,
                          const TokenBatch& batch) const {
    const Fork second = before_mlp_.fork(stream, after_attention_(attended).value);
    at::Tensor fed = mlp_(second.normed, batch);
    if (experts_) fed = (*experts_)(fed, second.stream, batch);
    return second.stream.add(after_mlp_(fed).value);
  }

  Norm before_attention_;
  SharingAttention attention_;
  Norm after_attention_;
  Norm before_mlp_;
  Mlp mlp_;
  std::optional<SideExperts> experts_;
  Norm after_mlp_;
  std::optional<InputBranch> input_branch_;
  at::Tensor scalar_;
  LayerTail tail_;
};

const BlockKind gemma4_layer = BlockKind::of<Gemma4LayerShape, Gemma4Layer>();

}  // namespace
}  // namespace xlaunch
