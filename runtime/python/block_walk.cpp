#include "runtime/python/block_walk.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

namespace xlaunch {

BlockWalk::BlockWalk(const ModuleOutline& module, ModuleWeights& weights,
                     ModuleGradients& gradients)
    : weights_(weights), gradients_(gradients), blocks_(module.blocks), order_(module.blocks) {
  std::iota(order_.begin(), order_.end(), 0);
  std::map<size_t, std::set<std::optional<int64_t>>> users_by_unit;
  for (int64_t tensor = 0; tensor < weights.size(); ++tensor) {
    const TensorPlacement& placed = weights.placement(tensor);
    if (placed.is_placed) users_by_unit[placed.unit].insert(module.tensors[tensor].block);
  }
  for (const auto& [unit, users] : users_by_unit) {
    const std::optional<int64_t> block = users.size() == 1 ? *users.begin() : std::nullopt;
    (block ? blocks_[*block] : outer_).push_back(unit);
    gathers_ |= weights.weights_of(unit).is_transient() && !weights.is_split();
    holds_.resize(unit + 1);
  }
  is_arriving_.resize(holds_.size());
}

void BlockWalk::begin_forward(int64_t sweeps) {
  is_backward_ = reduces_ = false;
  begin(sweeps, /*keeps_outer=*/sweeps == 0 && has_outer_);
}

void BlockWalk::begin_backward(int64_t sweeps, bool keeps_outer, bool reduces) {
  is_backward_ = true;
  reduces_ = reduces;
  begin(sweeps, keeps_outer);
}

void BlockWalk::begin(int64_t sweeps, bool keeps_outer) {
  sweeps_left_ = sweeps;
  if (!keeps_outer) {
    release_outer();
    sweeps > 0 ? request(outer_) : hold(outer_);
    has_outer_ = true;
  }
  if (sweeps > 0) begin_sweep();
  show(outer_);
}

void BlockWalk::begin_sweep() {
  --sweeps_left_;
  route_ = order_;
  if (is_backward_) std::ranges::reverse(route_);
  place_ = -1;
  if (!route_.empty()) request(blocks_[route_.front()]);
}

// The block at `place_` is held, and the one after it is on its way.
void BlockWalk::advance() {
  const auto count = std::ssize(route_);
  // A shard on the host is sent here at the latest, and so before the reduction on every rank.
  if (place_ + 1 < count) {
    for (const size_t unit : blocks_[route_[place_ + 1]]) {
      weights_.weights_of(unit).send_from_host();
    }
  }
  if (place_ >= 0) {
    release(blocks_[route_[place_]]);
    if (reduces_ && sweeps_left_ == 0) gradients_.reduce(blocks_[route_[place_]]);
  }
  if (++place_ + 1 < count) request(blocks_[route_[place_ + 1]]);
}

void BlockWalk::finish_sweep() {
  while (!route_.empty() && place_ < std::ssize(route_)) advance();
  route_.clear();
}

int64_t BlockWalk::place_of(int64_t block) const {
  return std::ranges::find(route_, block) - route_.begin();
}

void BlockWalk::reach(int64_t block) {
  if (lone_block_ == block) return;
  if (lone_block_) release(blocks_[*std::exchange(lone_block_, {})]);
  if (place_of(block) < place_ && sweeps_left_ > 0) {
    finish_sweep();
    begin_sweep();
  }
  const int64_t place = place_of(block);
  if (route_.empty() || place < place_) {
    hold(blocks_[block]);
    lone_block_ = block;
  } else {
    while (place_ < place) advance();
  }
  show(blocks_[block]);
}

void BlockWalk::begin_visit(int64_t block) {
  hold(blocks_[block]);
  show(blocks_[block]);
}

void BlockWalk::end_visit(int64_t block) {
  release(blocks_[block]);
}

void BlockWalk::end() {
  if (lone_block_) release(blocks_[*std::exchange(lone_block_, {})]);
  for (finish_sweep(); sweeps_left_ > 0; finish_sweep()) begin_sweep();
  if (!reduces_) return;
  release_outer();
  gradients_.reduce(outer_);
}

void BlockWalk::release_outer() {
  if (std::exchange(has_outer_, false)) release(outer_);
}

void BlockWalk::request(const Units& units) {
  for (const size_t unit : units) {
    ++holds_[unit];
    ShardedWeights& weights = weights_.weights_of(unit);
    if (!gathers_ || !weights.is_transient()) continue;
    // Whatever this rank has of it, the others count on its part in the collective.
    weights.mark_changed();
    weights.prefetch();
    is_arriving_[unit] = true;
  }
}

void BlockWalk::hold(const Units& units) {
  for (const size_t unit : units) {
    ShardedWeights& weights = weights_.weights_of(unit);
    if (holds_[unit]++ > 0 || !gathers_ || !weights.is_transient()) continue;
    weights.acquire();
    weights_.fill_alone(unit);
  }
}

void BlockWalk::show(const Units& units) {
  for (const size_t unit : units) {
    if (is_arriving_[unit]) weights_.weights_of(unit).gather();
    is_arriving_[unit] = false;
    weights_.show(unit);
  }
}

void BlockWalk::release(const Units& units) {
  for (const size_t unit : units) {
    if (--holds_[unit] > 0) continue;
    weights_.hide(unit);
    weights_.weights_of(unit).release();
    is_arriving_[unit] = false;
  }
}

}  // namespace xlaunch
