#pragma once

#include "runtime/kernels/attention.h"
#include "runtime/kernels/optimizer.h"

// Each kernel in plain ATen, for any device and any strides: the definition that the fast paths are
// tested against, and the path for whatever they do not take. Results are rounded once, from fp32.
namespace xlaunch::kernels::twin {

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
at::Tensor linear_input_grad(const at::Tensor& dy, const at::Tensor& weight);
void add_linear_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x);

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, float epsilon);
at::Tensor rms_norm_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                             float epsilon, const at::Tensor& weight_grad);

at::Tensor swiglu(const at::Tensor& gate_up);
at::Tensor swiglu_backward(const at::Tensor& dy, const at::Tensor& gate_up);

void rotate_heads(const at::Tensor& x, int64_t heads, const at::Tensor& cos, const at::Tensor& sin,
                  bool inverse);

AttentionResult attention(const at::Tensor& qkv, const Attention& options);
at::Tensor attention_backward(const at::Tensor& dy, const at::Tensor& qkv,
                              const AttentionResult& result, const Attention& options);

at::Tensor logit_statistics(const at::Tensor& logits, const at::Tensor& targets);
void replace_logits_by_grad(const at::Tensor& logits, const at::Tensor& targets,
                            const at::Tensor& logsumexp, float scale);

void adamw(const at::Tensor& master, const at::Tensor& grad, const at::Tensor& first_moment,
           const at::Tensor& second_moment, const at::Tensor& copy, const AdamWStep& step);
double sum_of_squares(const at::Tensor& values);

// Bits `low` to `low + count` of key.bits(c) for each c in the int64 `counters`; count is under 64.
at::Tensor random_bits(RandomKey key, const at::Tensor& counters, int low, int count);

}  // namespace xlaunch::kernels::twin
