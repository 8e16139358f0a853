#pragma once

#include "runtime/kernels/cuda/entries.h"
#include "runtime/kernels/fused_attention.h"

namespace xlaunch::kernels {

// Attention through LibTorch, which needs no kernel of ours.
template <AttentionKernel attention>
void use_fused_attention(KernelTable& table) {
  table.attention = [](const auto&... all) { return fused_attention(attention, all...); };
  table.attention_backward = [](const auto&... all) {
    return fused_attention_backward(attention, all...);
  };
  table.attention_drops = true;
  table.attention_skips = true;
}

// A GPU's kernels, but for the weight's gradient, which takes an operator that only CUDA has.
template <AttentionKernel attention>
KernelTable gpu_table() {
  KernelTable table = cuda::entries;
  use_fused_attention<attention>(table);
  return table;
}

}  // namespace xlaunch::kernels
