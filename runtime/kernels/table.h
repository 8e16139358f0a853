#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "runtime/kernels/attention.h"
#include "runtime/kernels/cpu/kernels.h"
#include "runtime/kernels/cpu/quantize.h"
#include "runtime/kernels/cuda/kernels.h"
#include "runtime/kernels/matmul.h"

namespace xlaunch::kernels {

// The fast kernels of one kind of device. Where an entry is null, the twin does the work.
struct KernelTable {
  // On plain memory.
  decltype(&cpu::normalize) normalize = nullptr;
  decltype(&cpu::normalize_backward) normalize_backward = nullptr;
  decltype(&cpu::normalize_heads) normalize_heads = nullptr;
  decltype(&cpu::normalize_heads_backward) normalize_heads_backward = nullptr;
  decltype(&cpu::swiglu) swiglu = nullptr;
  decltype(&cpu::swiglu_backward) swiglu_backward = nullptr;
  decltype(&cpu::geglu) geglu = nullptr;
  decltype(&cpu::geglu_backward) geglu_backward = nullptr;
  decltype(&cpu::gelu) gelu = nullptr;
  decltype(&cpu::gelu_backward) gelu_backward = nullptr;
  decltype(&cpu::dropout) dropout = nullptr;
  decltype(&cpu::rotate_heads) rotate_heads = nullptr;
  decltype(&cpu::logit_statistics) logit_statistics = nullptr;
  decltype(&cpu::replace_logits_by_grad) replace_logits_by_grad = nullptr;
  decltype(&cpu::cap_logits) cap_logits = nullptr;
  decltype(&cpu::replace_capped_logits_by_grad) replace_capped_logits_by_grad = nullptr;
  decltype(&cuda::join_up_factors) join_up_factors = nullptr;
  decltype(&cuda::project_dropped) project_dropped = nullptr;
  decltype(&cuda::add_dropped_input_grad) add_dropped_input_grad = nullptr;
  decltype(&cuda::add_factor_grads) add_factor_grads = nullptr;
  decltype(&cpu::adamw) adamw = nullptr;
  decltype(&cuda::sgd) sgd = nullptr;
  decltype(&cpu::add_sum_of_squares) add_sum_of_squares = nullptr;
  decltype(&cpu::dequantize) dequantize = nullptr;

  // Whether the four norm entries take an fp32 weight for 16-bit rows.
  bool takes_fp32_norm_weights = false;
  // Whether dispatch/ calls the CPU's own products and attention.
  bool has_cpu_products = false;

  // On tensors. The CPU has none of these.
  decltype(&kernels::add_linear_weight_grad) add_linear_weight_grad = nullptr;
  decltype(&kernels::attention) attention = nullptr;
  decltype(&kernels::attention_backward) attention_backward = nullptr;
  // Whether the two attention entries also do dropout. Their masks are their own, and depend on the
  // layout.
  bool attention_drops = false;
  // Whether they may give flash attention fewer queries than keys.
  bool attention_skips = false;
  // Whether ATen's grouped product is a loop here, which makes the host wait for the device.
  bool lacks_grouped_product = false;
};

// There is one for the CPU, and one for the process's accelerator, which starts empty.
KernelTable& kernels_of(c10::Device device);

// The table of the device that holds `first` and each of the `others` that is defined. If they are
// on different devices the table is empty, so that the twin runs and reports the error.
template <class... Tensors>
const KernelTable& kernels_for(const at::Tensor& first, const Tensors&... others) {
  static const KernelTable none;
  const bool lie_together = ((!others.defined() || others.device() == first.device()) && ...);
  return lie_together ? kernels_of(first.device()) : none;
}

// Runs each of the device's kernels on a small input of `type`, and its twin on the CPU. Those that
// disagree or fail leave the table. Returns their names, each with the cause.
std::vector<std::string> drop_wrong_kernels(c10::Device device, at::ScalarType type);

}  // namespace xlaunch::kernels
