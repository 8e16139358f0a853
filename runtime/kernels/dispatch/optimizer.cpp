#include "runtime/kernels/optimizer.h"

#include "env/span.h"
#include "runtime/kernels/dispatch/operands.h"
#include "runtime/kernels/table.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels {

void adamw(const at::Tensor& master, const at::Tensor& grad, const at::Tensor& first_moment,
           const at::Tensor& second_moment, const at::Tensor& copy, const AdamWStep& step) {
  const Span span("adamw");
  const int64_t count = master.numel();
  const auto moments = first_moment.scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kFloat;
  const auto kernel = kernels_for(master, grad, first_moment, second_moment, copy).adamw;
  if (kernel == nullptr || !is(master, at::kFloat, {count}) || !is(grad, at::kFloat, {count}) ||
      !is(first_moment, moments, {count}) || !is(second_moment, moments, {count}) ||
      (copy.defined() && (!is_plain(copy, 1) || copy.numel() != count))) {
    return twin::adamw(master, grad, first_moment, second_moment, copy, step);
  }
  kernel({.count = count,
          .master = master.data_ptr<float>(),
          .grad = grad.data_ptr<float>(),
          .first_moment = first_moment.data_ptr(),
          .second_moment = second_moment.data_ptr(),
          .moment_type = type_of(first_moment),
          .copy = data_or_null(copy),
          .copy_type = type_of(copy)},
         step);
}

void add_sum_of_squares(const at::Tensor& total, const at::Tensor& values) {
  const Span span("add_sum_of_squares");
  const auto kernel = kernels_for(total, values).add_sum_of_squares;
  if (kernel == nullptr || !is(total, at::kDouble, {}) ||
      !is(values, at::kFloat, {values.numel()})) {
    return twin::add_sum_of_squares(total, values);
  }
  kernel(values.data_ptr<float>(), values.numel(), total.data_ptr<double>());
}

}  // namespace xlaunch::kernels
