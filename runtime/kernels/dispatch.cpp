#include "runtime/kernels/attention.h"
#include "runtime/kernels/cross_entropy.h"
#include "runtime/kernels/matmul.h"
#include "runtime/kernels/norm.h"
#include "runtime/kernels/optimizer.h"
#include "runtime/kernels/rope.h"
#include "runtime/kernels/swiglu.h"
#include "runtime/kernels/twin/twin.h"

namespace xlaunch::kernels {

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return twin::linear(x, weight, bias);
}

at::Tensor linear_input_grad(const at::Tensor& dy, const at::Tensor& weight) {
  return twin::linear_input_grad(dy, weight);
}

void add_linear_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x) {
  twin::add_linear_weight_grad(grad, dy, x);
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, float epsilon) {
  return twin::rms_norm(x, weight, epsilon);
}

at::Tensor rms_norm_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                             float epsilon, const at::Tensor& weight_grad) {
  return twin::rms_norm_backward(dy, x, weight, epsilon, weight_grad);
}

at::Tensor swiglu(const at::Tensor& gate_up) {
  return twin::swiglu(gate_up);
}

at::Tensor swiglu_backward(const at::Tensor& dy, const at::Tensor& gate_up) {
  return twin::swiglu_backward(dy, gate_up);
}

void rotate_heads(const at::Tensor& x, int64_t heads, const at::Tensor& cos, const at::Tensor& sin,
                  bool inverse) {
  twin::rotate_heads(x, heads, cos, sin, inverse);
}

AttentionResult attention(const at::Tensor& qkv, const Attention& options) {
  return twin::attention(qkv, options);
}

at::Tensor attention_backward(const at::Tensor& dy, const at::Tensor& qkv,
                              const AttentionResult& result, const Attention& options) {
  return twin::attention_backward(dy, qkv, result, options);
}

at::Tensor logit_statistics(const at::Tensor& logits, const at::Tensor& targets) {
  return twin::logit_statistics(logits, targets);
}

void replace_logits_by_grad(const at::Tensor& logits, const at::Tensor& targets,
                            const at::Tensor& logsumexp, float scale) {
  twin::replace_logits_by_grad(logits, targets, logsumexp, scale);
}

void adamw(const at::Tensor& master, const at::Tensor& grad, const at::Tensor& first_moment,
           const at::Tensor& second_moment, const at::Tensor& copy, const AdamWStep& step) {
  twin::adamw(master, grad, first_moment, second_moment, copy, step);
}

double sum_of_squares(const at::Tensor& values) {
  return twin::sum_of_squares(values);
}

}  // namespace xlaunch::kernels
