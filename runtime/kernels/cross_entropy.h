#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::kernels {

// Cross-entropy in two passes, so that ranks holding parts of the vocabulary can meet in between.
// logits is [rows, columns]; targets is int64 [rows], and one outside 0..columns is another rank's.

// Returns fp32 [2, rows]: each row's logsumexp, and its target's logit (0 if it is not here).
at::Tensor logit_statistics(const at::Tensor& logits, const at::Tensor& targets);

// Replaces logits by scales * (exp(logits - logsumexp) - one_hot(targets)); logsumexp and scales
// are fp32 [rows].
void replace_logits_by_grad(const at::Tensor& logits, const at::Tensor& targets,
                            const at::Tensor& logsumexp, const at::Tensor& scales);

}  // namespace xlaunch::kernels
