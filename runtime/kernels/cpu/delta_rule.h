#pragma once

#include <cstdint>
#include <span>

#include "runtime/kernels/cpu/kernels.h"

// The kernels of runtime/kernels/delta_rule.h on plain memory, with the promises of kernels.h.
namespace xlaunch::kernels::cpu {

// Some neighbouring columns of a matrix, whose rows lie `stride` elements apart.
struct Columns {
  void* data = nullptr;
  int64_t stride = 0;
};

struct ConvolutionCall {
  static constexpr int64_t most_taps = 8;

  Columns x;
  Matrix weight;  // [channels, taps], of the type of x
  std::span<const int64_t> positions;
};

void convolve(const ConvolutionCall& call, const Columns& y);
// `weight_grad` may be null.
void convolve_backward(const ConvolutionCall& call, const Columns& grad, float* weight_grad);

struct DeltaRuleCall {
  Columns qkv;
  Type type = Type::f32;
  const float* gates = nullptr;
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  float length_epsilon = 0;
  std::span<const int64_t> offsets;
  // These may be null.
  float* states = nullptr;
  const int64_t* places = nullptr;
  float* state_grads = nullptr;
};

void delta_rule(const DeltaRuleCall& call, const Columns& y);
void delta_rule_backward(const DeltaRuleCall& call, const Columns& dy, float* d_gates);

struct GatedNormCall {
  Matrix x;
  Columns gate;
  int64_t width = 0;
  const void* weight = nullptr;
  float epsilon = 0;
};

void gated_norm(const GatedNormCall& call, const Columns& y);
// `weight_grad` may be null.
void gated_norm_backward(const GatedNormCall& call, const Columns& grad, const Columns& gate_grad,
                         float* weight_grad);

}  // namespace xlaunch::kernels::cpu
