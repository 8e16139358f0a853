#include "runtime/nn/low_rank.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "runtime/kernels/matmul.h"
#include "runtime/spec/adapter_shape.h"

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
      scale_(shape.scale),
      dropout_(shape.dropout),
      rank_(up_.value.size(1)) {
  const std::vector<int64_t>& rows = parameters.by_name.at(name + ".weight").part_rows;
  const RandomKey key = RandomKey().fold("lora").fold(name);
  int64_t up_rows = 0;
  for (size_t part = 0; part < rows.size(); ++part) {
    if (std::ranges::count(shape.parts, part) > 0) {
      parts_.push_back({key.fold(part), outputs_, up_rows, rows[part]});
      up_rows += rows[part];
    }
    outputs_ += rows[part];
  }
}

kernels::Dropout LowRank::dropout_of(int64_t part, const TokenBatch& batch) const {
  return {dropout_, parts_[part].key, batch.dropout_counters(), down_.first_index};
}

at::Tensor LowRank::block(const at::Tensor& joint, int64_t part) const {
  return joint.narrow(0, parts_[part].first_output, parts_[part].rows)
      .narrow(1, part * rank_, rank_);
}

at::Tensor LowRank::rows_of_up(const at::Tensor& up, int64_t part) const {
  return up.narrow(0, parts_[part].first_of_up, parts_[part].rows);
}

at::Tensor LowRank::joint_up() const {
  if (is_single()) return up_.value;
  at::Tensor joint = up_.value.new_zeros({outputs_, down_.value.size(0)});
  for (int64_t part = 0; part < std::ssize(parts_); ++part) {
    block(joint, part).copy_(rows_of_up(up_.value, part));
  }
  return joint;
}

at::Tensor LowRank::down(const at::Tensor& x, const TokenBatch& batch) const {
  at::Tensor inner;
  if (drops(batch)) {
    std::vector<at::Tensor> pieces;
    pieces.reserve(parts_.size());
    for (int64_t part = 0; part < std::ssize(parts_); ++part) {
      pieces.push_back(kernels::linear(kernels::dropout(x, dropout_of(part, batch)),
                                       down_.value.narrow(0, part * rank_, rank_)));
    }
    inner = at::cat(pieces, 1);
  } else {
    inner = kernels::linear(x, down_.value);
  }
  if (down_.split == Split::inputs) axis_.sum(inner);
  return inner.mul_(scale_);
}

void LowRank::add_up(const at::Tensor& y, const at::Tensor& inner) const {
  kernels::add_linear(y, inner, joint_up());
}

at::Tensor LowRank::up_backward(const at::Tensor& dy, const at::Tensor& inner) const {
  if (is_single()) {
    kernels::add_linear_weight_grad(up_.grad, dy, inner);
  } else {
    // A product with few rows is quicker than one with few columns.
    const at::Tensor transposed = up_.grad.new_zeros({inner.size(1), outputs_});
    kernels::add_linear_weight_grad(transposed, inner, dy);
    for (int64_t part = 0; part < std::ssize(parts_); ++part) {
      rows_of_up(up_.grad, part).add_(block(transposed.t(), part));
    }
  }
  return kernels::linear_input_grad(dy, joint_up());
}

at::Tensor LowRank::down_backward(at::Tensor dx, const at::Tensor& d_inner, const at::Tensor& x,
                                  const TokenBatch& batch) const {
  const at::Tensor own = d_inner.mul(scale_);
  at::Tensor whole = own;
  if (up_.split == Split::outputs && axis_.size > 1) axis_.sum(whole = own.clone());

  if (!drops(batch)) {
    kernels::add_linear_weight_grad(down_.grad, whole, x);
    kernels::add_linear_input_grad(dx, own, down_.value);
    return dx;
  }
  for (int64_t part = 0; part < std::ssize(parts_); ++part) {
    const auto of_part = [&](const at::Tensor& tensor, int64_t dimension) {
      return tensor.narrow(dimension, part * rank_, rank_).contiguous();
    };
    const kernels::Dropout dropout = dropout_of(part, batch);
    kernels::add_linear_weight_grad(of_part(down_.grad, 0), of_part(whole, 1),
                                    kernels::dropout(x, dropout));
    dx = kernels::dropout(kernels::linear_input_grad(of_part(own, 1), of_part(down_.value, 0)),
                          dropout, dx);
  }
  return dx;
}

}  // namespace xlaunch
