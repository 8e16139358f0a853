// These call the public products and dropout, not their twins, since they are also how the CPU
// works, and a GPU at ranks for which cuBLAS is faster than the kernels.

#include <ATen/ops/cat.h>

#include "runtime/kernels/matmul.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels::twin {
namespace {

Dropout dropout_of(int part, const LowRank& adapter) {
  const LowRankParts& parts = adapter.parts;
  return {parts.dropout, parts.each.at(part).dropout_key, adapter.counters, parts.first_column};
}

// A part's share of a dimension of parts * rank.
at::Tensor share(const at::Tensor& stacked, int64_t dimension, int part, const LowRank& adapter) {
  return stacked.narrow(dimension, part * adapter.parts.rank, adapter.parts.rank);
}

}  // namespace

at::Tensor join_up_factors(const at::Tensor& up, const LowRank& adapter) {
  const LowRankParts& parts = adapter.parts;
  at::Tensor joint = up.new_zeros({parts.outputs, parts.count * parts.rank});
  for (int i = 0; i < parts.count; ++i) {
    const auto& part = parts.each.at(i);
    share(joint, 1, i, adapter)
        .narrow(0, part.first_output, part.rows)
        .copy_(up.narrow(0, part.first_of_up, part.rows));
  }
  return joint;
}

at::Tensor project_down(const at::Tensor& x, const at::Tensor& down, const LowRank& adapter) {
  if (adapter.parts.dropout == 0) return kernels::linear(x, down);
  std::vector<at::Tensor> pieces(adapter.parts.count);
  for (int i = 0; i < adapter.parts.count; ++i) {
    pieces[i] =
        kernels::linear(kernels::dropout(x, dropout_of(i, adapter)), share(down, 0, i, adapter));
  }
  return pieces.size() == 1 ? pieces.front() : at::cat(pieces, 1);
}

void add_down_input_grad(const at::Tensor& dx, const at::Tensor& d_inner, const at::Tensor& down,
                         const LowRank& adapter) {
  const float scale = adapter.parts.scale;
  if (adapter.parts.dropout == 0) return kernels::add_linear_input_grad(dx, d_inner, down, scale);
  at::Tensor sum = dx;
  for (int i = 0; i < adapter.parts.count; ++i) {
    const at::Tensor term = kernels::linear_input_grad(
        share(d_inner, 1, i, adapter).mul(scale).contiguous(), share(down, 0, i, adapter));
    sum = kernels::dropout(term, dropout_of(i, adapter), sum);
  }
  dx.copy_(sum);
}

void add_factor_grads(const FactorTerms& up, const FactorTerms& down, const LowRank& adapter) {
  const LowRankParts& parts = adapter.parts;
  for (int i = 0; up.grad.defined() && i < parts.count; ++i) {
    const auto& part = parts.each.at(i);
    kernels::add_linear_weight_grad(up.grad.narrow(0, part.first_of_up, part.rows),
                                    up.wide.narrow(1, part.first_output, part.rows),
                                    share(up.narrow, 1, i, adapter), parts.scale);
  }
  if (!down.grad.defined()) return;
  if (parts.dropout == 0) {
    return kernels::add_linear_weight_grad(down.grad, down.narrow, down.wide, parts.scale);
  }
  for (int i = 0; i < parts.count; ++i) {
    kernels::add_linear_weight_grad(
        share(down.grad, 0, i, adapter), share(down.narrow, 1, i, adapter).contiguous(),
        kernels::dropout(down.wide, dropout_of(i, adapter)), parts.scale);
  }
}

}  // namespace xlaunch::kernels::twin
