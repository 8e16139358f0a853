#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "runtime/kernels/attention.h"
#include "runtime/kernels/cpu/kernels.h"
#include "runtime/kernels/cpu/quantize.h"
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
  decltype(&cpu::gelu) gelu = nullptr;
  decltype(&cpu::gelu_backward) gelu_backward = nullptr;
  decltype(&cpu::dropout) dropout = nullptr;
  decltype(&cpu::rotate_heads) rotate_heads = nullptr;
  decltype(&cpu::logit_statistics) logit_statistics = nullptr;
  decltype(&cpu::replace_logits_by_grad) replace_logits_by_grad = nullptr;
  decltype(&cpu::adamw) adamw = nullptr;
  void (*add_sum_of_squares)(const float* values, int64_t count, double* total) = nullptr;
  decltype(&cpu::dequantize) dequantize = nullptr;

  // On tensors. The CPU has none of these, as dispatch/ calls its own directly.
  decltype(&kernels::add_linear_weight_grad) add_linear_weight_grad = nullptr;
  decltype(&kernels::attention) attention = nullptr;
  decltype(&kernels::attention_backward) attention_backward = nullptr;
};

// There is one for the CPU, and one for the process's accelerator, which starts empty.
KernelTable& kernels_of(c10::Device device);

// The table of the device that holds `first` and each of the `others` that is defined. If they lie
// apart it is empty, and the twin reports them.
template <class... Tensors>
const KernelTable& kernels_for(const at::Tensor& first, const Tensors&... others) {
  static const KernelTable none;
  const bool lie_together = ((!others.defined() || others.device() == first.device()) && ...);
  return lie_together ? kernels_of(first.device()) : none;
}

// Runs each of the device's kernels and its twin on a small input of `type`. Those that disagree
// or fail leave the table. Returns their names, each with the cause.
std::vector<std::string> drop_wrong_kernels(c10::Device device, at::ScalarType type);

}  // namespace xlaunch::kernels
