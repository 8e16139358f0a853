#include "runtime/kernels/dispatch/onednn.h"

#include <ATen/cpu/Utils.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <exception>
#include <vector>

#include "env/base/text.h"
#include "runtime/job/settings/setting.h"
#include "runtime/kernels/cpu/matrix_units.h"
#include "runtime/kernels/dispatch/operands.h"

namespace xlaunch::kernels::onednn {

namespace {

void add_block(const cpu::PackedBlock& block) {
  at::native::cpublas::brgemm(block.rows, block.columns, block.depth, block.left_stride,
                              block.right_stride, block.result_stride, /*add_C=*/true,
                              static_cast<const at::BFloat16*>(block.left),
                              static_cast<const at::BFloat16*>(block.right), block.result);
}

}  // namespace

bool suits(const at::Tensor& x) {
  constexpr const char* variable = "XLAUNCH_ONEDNN";
  static const bool is_chosen = get_variable(variable) ? is_left_on(variable) : at::cpu::init_amx();
  return is_chosen && x.scalar_type() == at::kBFloat16;
}

// LibTorch has no way to ask, and throws where it has no such kernel.
bool has_weight_grad() {
  static const bool works = [] {
    constexpr int64_t size = 70;
    // Small whole numbers, whose sums are exact in any order.
    const at::Tensor all = at::arange(2 * size * size, at::kLong).square().remainder(13);
    const std::vector<at::Tensor> both = all.view({2, size, size}).to(at::kFloat).unbind();
    const at::Tensor grad = at::zeros({size, size}, at::kFloat);
    try {
      add_weight_grad(grad, both[0].to(at::kBFloat16), both[1].to(at::kBFloat16));
    } catch (const std::exception&) {
      return false;
    }
    return grad.equal(both[0].t().mm(both[1]));
  }();
  return works;
}

void add_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x) {
  cpu::add_weight_grad_by({add_block, [] { at::native::cpublas::brgemm_release(); }}, matrix(grad),
                          matrix(dy), matrix(x));
}

}  // namespace xlaunch::kernels::onednn
