#pragma once

#include "runtime/kernels/cuda/kernels.h"
#include "runtime/kernels/table.h"

namespace xlaunch::kernels::cuda {

// The entries that work on plain memory.
inline constexpr KernelTable entries{.normalize = normalize,
                                     .normalize_backward = normalize_backward,
                                     .normalize_heads = normalize_heads,
                                     .normalize_heads_backward = normalize_heads_backward,
                                     .swiglu = swiglu,
                                     .swiglu_backward = swiglu_backward,
                                     .gelu = gelu,
                                     .gelu_backward = gelu_backward,
                                     .dropout = dropout,
                                     .rotate_heads = rotate_heads,
                                     .logit_statistics = logit_statistics,
                                     .replace_logits_by_grad = replace_logits_by_grad,
                                     .join_up_factors = join_up_factors,
                                     .project_dropped = project_dropped,
                                     .add_dropped_input_grad = add_dropped_input_grad,
                                     .add_factor_grads = add_factor_grads,
                                     .adamw = adamw,
                                     .sgd = sgd,
                                     .add_sum_of_squares = add_sum_of_squares,
                                     .dequantize = dequantize};

}  // namespace xlaunch::kernels::cuda
