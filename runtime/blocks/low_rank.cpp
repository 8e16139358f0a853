#include "runtime/blocks/low_rank.h"

#include <algorithm>

#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/kernels/matmul.h"

namespace xlaunch {

std::optional<LowRank> LowRank::find(const Parameters& parameters, const std::string& name) {
  const auto found = parameters.adapters.find(name);
  if (found == parameters.adapters.end()) return std::nullopt;
  return LowRank(parameters, name, found->second);
}

LowRank::LowRank(const Parameters& parameters, const std::string& name, const LowRankShape& shape)
    : down_(parameters.by_name.at(name + std::string(down_suffix))),
      up_(parameters.by_name.at(name + std::string(up_suffix))),
      axis_(parameters.axis),
      dropout_(shape.dropout),
      parts_{.rank = up_.value.size(1), .scale = shape.scale, .first_column = down_.first_index} {
  const Parameter& weight = parameters.by_name.at(name + ".weight");
  const RandomKey key = RandomKey().fold("lora").fold(name);
  int64_t up_rows = 0;
  for (size_t part = 0; part < weight.part_rows.size(); ++part) {
    const int64_t rows = weight.part_rows[part];
    if (std::ranges::count(shape.parts, part) > 0) {
      parts_.each.at(parts_.count++) = {parts_.outputs, up_rows, rows, key.fold(part)};
      up_rows += rows;
    }
    parts_.outputs += rows;
  }
  parts_.outputs += weight.spare_rows;
}

kernels::LowRank LowRank::acting_on(const TokenBatch& batch) const {
  if (dropout_ == 0 || batch.dropout_keys.empty()) return {parts_};
  kernels::LowRank dropping{parts_, batch.dropout_counters()};
  dropping.parts.dropout = dropout_;
  return dropping;
}

at::Tensor LowRank::down(const at::Tensor& x, const TokenBatch& batch) const {
  at::Tensor inner = kernels::project_down(x, down_.value, acting_on(batch));
  if (down_.split == Split::inputs) axis_.sum(inner);
  return inner;
}

at::Tensor LowRank::joint_up() const {
  return kernels::join_up_factors(up_.value, {parts_});
}

void LowRank::add_up(const at::Tensor& y, const at::Tensor& inner,
                     const at::Tensor& joint_up) const {
  kernels::add_linear(y, inner, joint_up, parts_.scale);
}

void LowRank::up_backward(const at::Tensor& dy, const at::Tensor& inner) const {
  kernels::add_factor_grads({up_.grad, dy, inner}, {}, {parts_});
}

void LowRank::down_backward(const at::Tensor& dx, const at::Tensor& d_inner, const at::Tensor& x,
                            const TokenBatch& batch, const at::Tensor& dy,
                            const at::Tensor& inner) const {
  at::Tensor whole = d_inner;
  if (up_.split == Split::outputs && axis_.size > 1) axis_.sum(whole = d_inner.clone());
  const kernels::LowRank adapter = acting_on(batch);
  kernels::add_factor_grads({dy.defined() ? up_.grad : at::Tensor(), dy, inner},
                            {down_.grad, x, whole}, adapter);
  kernels::add_down_input_grad(dx, d_inner, down_.value, adapter);
}

}  // namespace xlaunch
