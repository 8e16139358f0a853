#include "runtime/python/module_gradients.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <utility>

#include "env/base/error.h"
#include "runtime/kernels/optimizer.h"

namespace xlaunch {

ModuleGradients::ModuleGradients(ModuleWeights& weights, StageLoop& loop, Mesh& mesh,
                                 ScriptWorld& world)
    : weights_(weights),
      units_(loop.units()),
      mesh_(mesh),
      world_(world),
      everyone_(mesh.group(Axes().others())),
      tensors_of_unit_(units_.size()),
      is_used_(weights.size()),
      is_stale_(weights.size()),
      has_sum_(units_.size()) {
  for (int64_t tensor = 0; tensor < weights.size(); ++tensor) {
    if (weights.placement(tensor).is_placed && weights.is_trained(tensor)) {
      tensors_of_unit_[weights.placement(tensor).unit].push_back(tensor);
    }
  }
}

void ModuleGradients::begin(bool syncs) {
  adopt_loans();
  loans_.forget_all();
  // A dropped tensor can be cleared only where all ranks' terms have come together.
  if (std::ranges::count(is_stale_, true) > 0) complete();
  for (size_t unit = 0; unit < units_.size(); ++unit) {
    if (!has_sum_[unit]) continue;
    for (const int64_t tensor : tensors_of_unit_[unit]) {
      if (is_stale_[tensor]) own_sum(tensor).zero_();
    }
    units_[unit].resume_gradients();
  }
  is_stale_.assign(is_stale_.size(), false);
  has_sum_.assign(units_.size(), false);
  is_reduced_.assign(units_.size(), false);
  is_complete_ = false;
  is_adding_ = true;
  syncs_ = syncs;
}

void ModuleGradients::add(int64_t tensor) {
  const at::Tensor gradient = std::exchange(weights_.parameter(tensor).mutable_grad(), {});
  if (!gradient.defined()) return;
  if (!is_adding_) {
    refuse(
        "a parameter got a gradient outside a backward pass of its model; call backward() on a "
        "loss, and not within forward()");
  }
  is_used_[tensor] = true;
  if (!is_reduced_[weights_.placement(tensor).unit]) return add_now(tensor, gradient);
  at::Tensor& late = late_[tensor];
  late = late.defined() ? late.add(gradient) : gradient;
}

void ModuleGradients::add_now(int64_t tensor, const at::Tensor& gradient) {
  const TensorPlacement& placed = weights_.placement(tensor);
  Unit& unit = units_[placed.unit];
  unit.open_gradients();
  const at::Tensor given = placed.is_transposed ? gradient.mT() : gradient;
  unit.whole_gradient()
      .narrow(0, placed.whole_at, given.numel())
      .view(given.sizes())
      .add_(given, share());
}

void ModuleGradients::reduce(std::span<const size_t> units) {
  reductions_.advance();
  for (const size_t index : units) {
    if (index >= units_.size()) continue;
    Unit& unit = units_[index];
    if (!syncs_ && !unit.policy().transient_gradients) continue;
    unit.open_gradients();
    reductions_.begin(unit, syncs_);
    is_reduced_[index] = true;
  }
}

void ModuleGradients::end() {
  reductions_.finish();
  std::vector<int64_t> votes(is_used_.begin(), is_used_.end());
  votes.resize(is_used_.size() + units_.size());
  for (const auto& [tensor, gradient] : late_) {
    votes[is_used_.size() + weights_.placement(tensor).unit] = 1;
  }
  votes = world_.most(votes);
  std::copy_n(votes.begin(), is_used_.size(), is_used_.begin());
  for (size_t unit = 0; unit < units_.size(); ++unit) {
    if (votes[is_used_.size() + unit] == 0) continue;
    if (syncs_) units_[unit].resume_gradients();
    for (const int64_t tensor : tensors_of_unit_[unit]) {
      if (const auto late = late_.extract(tensor)) add_now(tensor, late.mapped());
    }
    reduce(std::array{unit});
  }
  finish_pass();
}

void ModuleGradients::end_native() {
  for (const auto& tensors : tensors_of_unit_) {
    for (const int64_t tensor : tensors) is_used_[tensor] = weights_.parameter(tensor).defined();
  }
  finish_pass();
}

void ModuleGradients::finish_pass() {
  reductions_.finish();
  is_adding_ = false;
  is_complete_ = syncs_;
  has_sum_.assign(units_.size(), syncs_);
  if (syncs_) measure();
}

void ModuleGradients::drop(int64_t tensor) {
  if (!is_used_.at(tensor)) return;
  is_used_[tensor] = false;
  is_stale_[tensor] = true;
  loans_.forget(tensor);
  const size_t unit = weights_.placement(tensor).unit;
  if (std::ranges::any_of(tensors_of_unit_[unit], [&](int64_t other) { return has(other); })) {
    return;
  }
  for (const int64_t other : tensors_of_unit_[unit]) is_stale_[other] = false;
  units_[unit].reset_gradients();
  has_sum_[unit] = false;
}

void ModuleGradients::complete() {
  if (is_adding_) refuse("a gradient was used during the backward pass; use it after backward()");
  if (!is_complete_) reduce_rest();
}

void ModuleGradients::reduce_rest() {
  syncs_ = true;
  is_reduced_.assign(units_.size(), false);
  for (size_t unit = 0; unit < units_.size(); ++unit) reduce(std::array{unit});
  finish_pass();
}

at::Tensor ModuleGradients::own_sum(int64_t tensor) const {
  const TensorPlacement& placed = weights_.placement(tensor);
  return units_[placed.unit].gradient().narrow(0, placed.own_at, placed.own.count);
}

at::Tensor ModuleGradients::piece(int64_t tensor) {
  if (!has(tensor)) refuse("a gradient was used after zero_grad(); clone() it before that");
  complete();
  adopt_loans();
  return own_sum(tensor);
}

void ModuleGradients::note_change() {
  norms_.reset();
  loans_.forget_all();
}

void ModuleGradients::scale(int64_t tensor, const at::Tensor& factor) {
  const at::Tensor own = piece(tensor);
  own.mul_(factor.is_cpu() ? factor : factor.to(own.device()));
  loans_.forget(tensor);
  if (norms_.defined()) norms_[tensor].mul_(factor.abs());
}

void ModuleGradients::require_all_ranks() {
  constexpr Seconds patience{60};
  if (is_adding_ || world_.depot().meet(-weights_.number(), patience)) return;
  refuse(
      "rank {} has waited {} s to use a whole gradient, which is sharded; compute the figure on "
      "every rank, and log it on one",
      world_.rank(), patience.count());
}

at::Tensor ModuleGradients::norms() {
  if (!is_complete_ || !norms_.defined()) require_all_ranks();
  complete();
  adopt_loans();
  if (!norms_.defined()) measure();
  return norms_;
}

void ModuleGradients::measure() {
  const c10::Device device = units_.empty() ? world_.device() : units_[0].master().device();
  at::Tensor squares = at::zeros({weights_.size()}, at::TensorOptions(at::kDouble).device(device));
  for (int64_t tensor = 0; tensor < weights_.size(); ++tensor) {
    if (has(tensor) && weights_.placement(tensor).counts) {
      kernels::add_sum_of_squares(squares[tensor], own_sum(tensor));
    }
  }
  squares = squares.to(world_.device());
  everyone_.all_reduce(squares).wait();
  norms_ = squares.sqrt_().to(at::kFloat);
}

at::Tensor ModuleGradients::lend(int64_t tensor) {
  if (!is_complete_) require_all_ranks();
  const at::Tensor own = piece(tensor);
  return loans_.lend(tensor, world_.device(), /*pinned=*/false, [&] {
    require_all_ranks();
    return gather(tensor, own);
  });
}

void ModuleGradients::overwrite(int64_t tensor, const at::Tensor& whole) {
  complete();
  if (!has_sum_[weights_.placement(tensor).unit]) {
    begin(/*syncs=*/true);
    reduce_rest();
  }
  is_used_[tensor] = true;
  is_stale_[tensor] = false;
  weights_.placement(tensor).cut(whole, piece(tensor));
  note_change();
}

void ModuleGradients::adopt_loans() {
  loans_.settle([this](int64_t tensor, const at::Tensor& whole) {
    weights_.placement(tensor).cut(whole, own_sum(tensor));
    norms_.reset();
  });
}

at::Tensor ModuleGradients::gather(int64_t tensor, const at::Tensor& piece) {
  const TensorPlacement& placed = weights_.placement(tensor);
  Shape shape = weights_.shape(tensor);
  if (placed.is_transposed) std::swap(shape.back(), shape.end()[-2]);
  const at::Tensor whole = at::zeros(shape, piece.options().device(world_.device()));
  if (placed.counts) TensorPlacement::paste(placed.own, piece, whole.view({-1}));
  everyone_.all_reduce(whole.view({-1})).wait();
  return placed.is_transposed ? whole.mT().contiguous() : whole;
}

}  // namespace xlaunch
