#include "runtime/kernels/low_rank.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "env/worker/span.h"
#include "runtime/kernels/dispatch/operands.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels {

namespace {

// Whether the LoRA kernels should run, rather than the twin's cuBLAS products. The kernels take
// fewer launches but use no tensor cores, so they win only on work so small that launching is the
// bottleneck. Under dropout they also save several passes over memory, which at low ranks pays for
// any number of tokens.
bool is_light(int64_t tokens, const LowRankParts& parts) {
  constexpr int64_t low_rank = 16;
  return tokens * std::max(parts.rank, low_rank) <= 1 << 17 ||
         (parts.dropout > 0 && parts.rank <= low_rank);
}

// Whether `wide` is a plain matrix that a kernel should take, and `narrow` is absent or is
// [tokens, parts * rank] for the same tokens.
bool suits(const at::Tensor& wide, const at::Tensor& narrow, const LowRank& adapter) {
  const LowRankParts& parts = adapter.parts;
  return is_plain(wide) && is_light(wide.size(0), parts) &&
         is_absent_or(narrow, wide.scalar_type(), {wide.size(0), parts.count * parts.rank}) &&
         (parts.dropout == 0 || is(adapter.counters, at::kLong, {wide.size(0)}));
}

bool is_down_of(const at::Tensor& x, const at::Tensor& down, at::ScalarType type,
                const LowRankParts& parts) {
  return is(down, type, {parts.count * parts.rank, x.size(1)});
}

int64_t rows_of_up(const LowRankParts& parts) {
  const auto& last = parts.each.at(parts.count - 1);
  return last.first_of_up + last.rows;
}

cuda::Factor plain(const FactorTerms& terms) {
  if (!terms.grad.defined()) return {};
  return {terms.grad.data_ptr<float>(), matrix(terms.wide), terms.narrow.data_ptr()};
}

// The CPU's products take no strided views, and are quicker with few rows than with few columns. So
// a single product makes the transposed gradient of all Bs, and each part's block is copied out.
void add_up_grad_at_once(const FactorTerms& up, const LowRankParts& parts) {
  const at::Tensor transposed = up.grad.new_zeros({up.narrow.size(1), parts.outputs});
  add_linear_weight_grad(transposed, up.narrow, up.wide, parts.scale);
  for (int i = 0; i < parts.count; ++i) {
    const auto& part = parts.each.at(i);
    up.grad.narrow(0, part.first_of_up, part.rows)
        .add_(transposed.t()
                  .narrow(0, part.first_output, part.rows)
                  .narrow(1, i * parts.rank, parts.rank));
  }
}

}  // namespace

at::Tensor join_up_factors(const at::Tensor& up, const LowRank& adapter) {
  const LowRankParts& parts = adapter.parts;
  if (parts.is_single()) return up;
  const Span span("join_up_factors");
  const auto kernel = kernels_for(up).join_up_factors;
  if (kernel == nullptr || !is_plain(up) ||
      !is(up, up.scalar_type(), {rows_of_up(parts), parts.rank})) {
    return twin::join_up_factors(up, adapter);
  }
  at::Tensor joint = at::empty({parts.outputs, parts.count * parts.rank}, up.options());
  kernel(up.data_ptr(), parts, matrix(joint));
  return joint;
}

at::Tensor project_down(const at::Tensor& x, const at::Tensor& down, const LowRank& adapter) {
  const LowRankParts& parts = adapter.parts;
  const auto kernel = kernels_for(x, down, adapter.counters).project_dropped;
  if (kernel == nullptr || parts.dropout == 0 || !suits(x, {}, adapter) ||
      !is_down_of(x, down, x.scalar_type(), parts)) {
    return twin::project_down(x, down, adapter);
  }
  const Span span("project_down");
  at::Tensor inner = at::empty({x.size(0), down.size(0)}, x.options());
  kernel(matrix(x), down.data_ptr(), parts, adapter.counters.data_ptr<int64_t>(), inner.data_ptr());
  return inner;
}

void add_down_input_grad(const at::Tensor& dx, const at::Tensor& d_inner, const at::Tensor& down,
                         const LowRank& adapter) {
  const LowRankParts& parts = adapter.parts;
  const auto kernel = kernels_for(dx, d_inner, down, adapter.counters).add_dropped_input_grad;
  if (kernel == nullptr || parts.dropout == 0 || !suits(dx, d_inner, adapter) ||
      !is_down_of(dx, down, dx.scalar_type(), parts)) {
    return twin::add_down_input_grad(dx, d_inner, down, adapter);
  }
  const Span span("add_down_input_grad");
  kernel(matrix(dx), d_inner.data_ptr(), down.data_ptr(), parts,
         adapter.counters.data_ptr<int64_t>());
}

void add_factor_grads(const FactorTerms& up, const FactorTerms& down, const LowRank& adapter) {
  const LowRankParts& parts = adapter.parts;
  const bool has_up = up.grad.defined();
  const at::Tensor& any = has_up ? up.wide : down.wide;
  const auto kernel =
      kernels_for(any, up.grad, up.narrow, down.grad, down.wide, down.narrow, adapter.counters)
          .add_factor_grads;
  const auto up_suits = [&] {
    return suits(up.wide, up.narrow, adapter) && up.wide.size(1) == parts.outputs &&
           is(up.grad, at::kFloat, {rows_of_up(parts), parts.rank});
  };
  const auto down_suits = [&] {
    return suits(down.wide, down.narrow, adapter) && down.wide.scalar_type() == any.scalar_type() &&
           is_down_of(down.wide, down.grad, at::kFloat, parts);
  };
  if (kernel != nullptr && (!has_up || up_suits()) && (!down.grad.defined() || down_suits())) {
    const Span span("add_factor_grads");
    return kernel(plain(up), plain(down), parts, data_or_null<int64_t>(adapter.counters));
  }
  if (has_up && !parts.is_single() && suit_cpu(up.wide, up.narrow, up.grad)) {
    add_up_grad_at_once(up, parts);
    return twin::add_factor_grads({}, down, adapter);
  }
  twin::add_factor_grads(up, down, adapter);
}

}  // namespace xlaunch::kernels
