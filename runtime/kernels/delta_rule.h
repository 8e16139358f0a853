#pragma once

// The three steps between the projections of a gated delta rule. The matrices that they read and
// write may be some columns of a wider one.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace xlaunch::kernels {

// A causal convolution of each channel over the tokens of one document, followed by SiLU.
struct Convolution {
  at::Tensor weight;     // [channels, 1, taps]; the last tap is the token's own
  at::Tensor positions;  // int64 [tokens], from 0 in each document
};

// x and y are [tokens, channels].
void convolve(const at::Tensor& x, const Convolution& convolution, const at::Tensor& y);

// Replaces `grad`, that of y, by that of x. Adds to `weight_grad`, in fp32, if that is defined.
void convolve_backward(const at::Tensor& grad, const at::Tensor& x, const Convolution& convolution,
                       const at::Tensor& weight_grad);

// Each value head has a state S [key_dim, value_dim], which is zero at the start of a document. A
// token with the query q, the key k and the value v does this:
//
//   S = decay * S;  S += outer(k, strength * (v - k S));  output = q S / sqrt(key_dim)
//
// q and k are first divided by sqrt(their sum of squares + length_epsilon). Neighbouring value
// heads share a key head.
struct DeltaRule {
  static constexpr float length_epsilon = 1e-6F;

  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  // Document d holds tokens offsets[d] to offsets[d + 1]; the first offset is 0.
  std::vector<int64_t> offsets;
  // If these are defined, document d starts from states[places[d]] and leaves its last state there.
  // The backward pass only reads them. In `state_grads` it replaces the gradient of each last state
  // by that of the first.
  at::Tensor states;       // fp32 [any, value_heads, key_dim, value_dim], contiguous
  at::Tensor places;       // int64 [documents], all different
  at::Tensor state_grads;  // like `states`

  int64_t key_width() const { return key_heads * key_dim; }
  int64_t value_width() const { return value_heads * value_dim; }
  int64_t qkv_width() const { return 2 * key_width() + value_width(); }
};

// A row of qkv holds all queries, then all keys, then all values. `gates` is fp32
// [tokens, 2 * value_heads]: the logarithms of the strengths, then those of the decays, all at
// most 0. Returns [tokens, value_width].
at::Tensor delta_rule(const at::Tensor& qkv, const at::Tensor& gates, const DeltaRule& rule);

// Replaces qkv by its gradient, and returns that of `gates`.
at::Tensor delta_rule_backward(const at::Tensor& dy, const at::Tensor& qkv, const at::Tensor& gates,
                               const DeltaRule& rule);

// An RMSNorm of each head of x [tokens, heads * width], times the SiLU of `gate`.
struct GatedNorm {
  at::Tensor gate;    // like x
  at::Tensor weight;  // [width]
  float epsilon = 0;
};

at::Tensor gated_norm(const at::Tensor& x, const GatedNorm& norm);

// Replaces `grad`, that of the result, by that of x, and writes `gate_grad`. Adds to
// `weight_grad`, in fp32, if that is defined.
void gated_norm_backward(const at::Tensor& grad, const at::Tensor& x, const GatedNorm& norm,
                         const at::Tensor& gate_grad, const at::Tensor& weight_grad);

}  // namespace xlaunch::kernels
