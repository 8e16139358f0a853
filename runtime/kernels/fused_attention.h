#pragma once

#include "runtime/kernels/attention.h"

// Attention through LibTorch's CUDA kernels. Only the backward pass of the same kernel can read
// what a result has saved.
namespace xlaunch::kernels {

// Flash attention needs compute capability 8.0, 16 bits and heads of at most 256. The
// memory-efficient kernel takes the rest.
enum class AttentionKernel { flash_if_possible, memory_efficient };

AttentionResult fused_attention(AttentionKernel kernel, const at::Tensor& qkv,
                                const Attention& options);
at::Tensor fused_attention_backward(AttentionKernel kernel, const at::Tensor& dy,
                                    const at::Tensor& qkv, const AttentionResult& result,
                                    const Attention& options);

}  // namespace xlaunch::kernels
