#include "runtime/kernels/orthogonalize.h"

#include "env/worker/span.h"
#include "runtime/kernels/dispatch/operands.h"
#include "runtime/kernels/matmul.h"
#include "runtime/kernels/optimizer.h"

namespace xlaunch::kernels {

// Our products are fast without bf16 instructions too, and give the same bits on any number of
// threads. A square here is symmetric, so the product that transposes its left factor serves.
void orthogonalize(const at::Tensor& weights, int64_t steps) {
  const Span span("orthogonalize");
  if (!suit_cpu(weights, weights)) return twin::orthogonalize(weights, steps);
  const at::Tensor wide = weights.size(0) > weights.size(1) ? weights.t() : weights;
  const at::Tensor x = wide.contiguous();
  const at::Tensor sum = x.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  const at::Tensor squares = sum.new_zeros({}, sum.options().dtype(at::kDouble));
  add_sum_of_squares(squares, sum.view(-1));
  x.copy_(sum.div_(squares.sqrt_().to(x.scalar_type()).clamp_min_(NewtonSchulz::least_norm)));
  for (int64_t step = 0; step < steps; ++step) {
    const at::Tensor gram = kernels::linear(x, x);
    const at::Tensor polynomial = gram.to(at::kFloat).mul(NewtonSchulz::b / NewtonSchulz::c);
    add_linear_weight_grad(polynomial, gram, gram);
    gram.copy_(polynomial.mul_(NewtonSchulz::c));
    add_linear_weight_grad(sum.copy_(x).mul_(NewtonSchulz::a), gram, x);
    x.copy_(sum);
  }
  wide.copy_(x);
}

}  // namespace xlaunch::kernels
