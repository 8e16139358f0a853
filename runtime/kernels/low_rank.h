#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/low_rank_parts.h"

// The pieces of y += scale * B A dropout(x) that are more than one product. Each is one launch on a
// GPU, however many parts the projection has.
namespace xlaunch::kernels {

struct LowRank {
  LowRankParts parts;
  // Each token's random counter, as in Dropout. Needed only with a rate above 0.
  at::Tensor counters;
};

// The Bs as the blocks of one matrix [outputs, parts * rank], so that one product serves all.
at::Tensor join_up_factors(const at::Tensor& up, const LowRank& adapter);

// Returns `inner`: each part's A dropout(x), without the scale.
at::Tensor project_down(const at::Tensor& x, const at::Tensor& down, const LowRank& adapter);
// Adds the adapter's share to `dx`. `d_inner` is dy times the joined Bs, without the scale.
void add_down_input_grad(const at::Tensor& dx, const at::Tensor& d_inner, const at::Tensor& down,
                         const LowRank& adapter);

// A factor's gradient, and what it is the product of: dy and `inner` for the Bs, x and `d_inner`
// for the As. With an undefined `grad`, the factor is left out.
struct FactorTerms {
  at::Tensor grad;
  at::Tensor wide;
  at::Tensor narrow;
};

void add_factor_grads(const FactorTerms& up, const FactorTerms& down, const LowRank& adapter);

}  // namespace xlaunch::kernels
