#include "runtime/blocks/long_rows/tiles.h"

#include <c10/core/GradMode.h>

#include <deque>
#include <memory>
#include <utility>

#include "runtime/blocks/autograd.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

// One call's tiles. Each has a graph of its own, which ends in its rows of the inputs' gradients.
class Tiling {
 public:
  Tiling(const TokenBatch& batch, int64_t tokens, int64_t count, LayerTail::Equations equations)
      : equations_(std::move(equations)) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = cut(tokens, i, count);
      tiles_.push_back({batch.stretch(first, cut(tokens, i + 1, count) - first)});
    }
  }

  // Keeps the graphs if autograd is on.
  at::Tensor forward(const TensorPair& inputs) {
    at::Tensor output = inputs.first.new_empty(inputs.first.sizes());
    for (Tile& tile : tiles_) {
      const at::Tensor y = run(tile, inputs);
      const at::Tensor rows = tile.batch.part_of(output).copy_(y.detach());
      if (!y.requires_grad()) continue;
      // The graph's root needs no memory of its own.
      y.set_data(rows);
      tile.output = y;
    }
    return output;
  }

  // Runs the tiles that have no graph from `inputs`.
  TensorPair backward(const at::Tensor& dy, const TensorPair& inputs) {
    grads_ = {dy.new_empty(dy.sizes()), dy.new_empty(dy.sizes())};
    const c10::AutoGradMode with_graphs(true);
    for (; !tiles_.empty(); tiles_.pop_front()) {
      Tile& tile = tiles_.front();
      const at::Tensor y = tile.output.defined() ? tile.output : run(tile, inputs);
      y.backward(tile.batch.part_of(dy));
    }
    return std::exchange(grads_, {});
  }

 private:
  struct Tile {
    // Declared before the graph, which refers to it.
    TokenBatch batch;
    at::Tensor output;
  };

  at::Tensor run(const Tile& tile, const TensorPair& inputs) {
    const auto rows_of = [&](at::Tensor TensorPair::* which) {
      const auto store = [this, which, &batch = tile.batch](const at::Tensor& grad) {
        batch.part_of(grads_.*which).copy_(grad);
        return at::Tensor();
      };
      return with_backward({}, tile.batch.part_of(inputs.*which), store);
    };
    return equations_(rows_of(&TensorPair::first), rows_of(&TensorPair::second), tile.batch);
  }

  LayerTail::Equations equations_;
  std::deque<Tile> tiles_;
  TensorPair grads_;
};

}  // namespace

at::Tensor LayerTail::operator()(const at::Tensor& stream, at::Tensor mixed,
                                 const TokenBatch& batch, const Equations& equations) const {
  const at::Tensor& read = batch.read_tokens;
  if (!read.defined()) return in_tiles(stream, std::move(mixed), batch, equations);
  // Such a batch has neither dropout nor routers, so no part asks which tokens these are.
  mixed = mixed.index_select(0, read);
  const at::Tensor rows =
      in_tiles(stream.index_select(0, read), std::move(mixed), batch, equations);
  return rows.new_zeros(stream.sizes()).index_copy_(0, read, rows);
}

at::Tensor LayerTail::in_tiles(const at::Tensor& stream, at::Tensor mixed, const TokenBatch& batch,
                               const Equations& equations) const {
  const int64_t tokens = stream.size(0);
  if (tile_tokens_ == 0 || tokens <= tile_tokens_) {
    return equations(stream, std::move(mixed), batch);
  }

  const auto tiling =
      std::make_shared<Tiling>(batch, tokens, divide_up(tokens, tile_tokens_), equations);
  TensorPair inputs{stream.detach(), mixed.detach()};
  at::Tensor output;
  if (!batch.is_recomputed) {
    output = tiling->forward(std::exchange(inputs, {}));
  } else if (goes_on_) {
    const c10::NoGradGuard without_graphs;
    output = tiling->forward(inputs);
  } else {
    output = stream.new_zeros({1, 1}).expand(stream.sizes());
  }
  const auto backward = [tiling, inputs](const TensorPair& grads) {
    return tiling->backward(grads.first, inputs);
  };
  return with_pair_backward({stream, mixed}, {output}, backward).first;
}

}  // namespace xlaunch
