#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "runtime/kernels/optimizer_step.h"

#ifdef __CUDACC__
#define XLAUNCH_ELEMENT __host__ __device__ __forceinline__
#else
#define XLAUNCH_ELEMENT inline
#endif

// What the CUDA kernels compute for one element. It also compiles for the host, where the tests
// emulate those kernels.
namespace xlaunch::kernels::element {

XLAUNCH_ELEMENT float exponential(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  return std::exp(x);
#endif
}

XLAUNCH_ELEMENT float sigmoid(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(1, 1 + exponential(-x));
#else
  return 1 / (1 + exponential(-x));
#endif
}

struct Pair {
  float first;
  float second;
};

XLAUNCH_ELEMENT float swiglu(float gate, float value) {
  return gate * sigmoid(gate) * value;
}

// The gradients of the gate and of the value.
XLAUNCH_ELEMENT Pair swiglu_grad(float dy, float gate, float value) {
  const float open = sigmoid(gate);
  return {dy * value * open * (1 + gate * (1 - open)), dy * gate * open};
}

// The normal distribution that GELU multiplies x by, and its slope.
XLAUNCH_ELEMENT Pair gelu_gate(float x, bool by_tanh) {
  if (!by_tanh) return {0.5F + 0.5F * erff(x * 0.70710678F), 0.39894228F * exponential(-x * x / 2)};
  const float open = sigmoid(x * (1.59576912F + 0.07135482F * x * x));
  return {open, open * (1 - open) * (1.59576912F + 0.21406445F * x * x)};
}

XLAUNCH_ELEMENT float gelu(float x, bool by_tanh) {
  return x * gelu_gate(x, by_tanh).first;
}

XLAUNCH_ELEMENT float gelu_grad(float dy, float x, bool by_tanh) {
  const Pair gate = gelu_gate(x, by_tanh);
  return dy * (gate.first + x * gate.second);
}

XLAUNCH_ELEMENT Pair rotate(Pair pair, float cos, float sin) {
  return {pair.first * cos - pair.second * sin, pair.second * cos + pair.first * sin};
}

// What a norm knows of its row. An RMSNorm's mean is 0.
struct RowScale {
  float mean;
  float inverse_deviation;

  XLAUNCH_ELEMENT float normal(float x) const { return (x - mean) * inverse_deviation; }
  // `means` are the row's, of d_normal (0 for an RMSNorm) and of d_normal times normal.
  XLAUNCH_ELEMENT float grad(float x, float d_normal, Pair means) const {
    return (d_normal - means.first - normal(x) * means.second) * inverse_deviation;
  }
};

// A sum of exponentials, kept relative to the largest exponent so far.
struct LogSumExp {
  float largest = -FLT_MAX;
  float sum = 0;

  XLAUNCH_ELEMENT void make_room(float exponent) {
    const float raised = fmaxf(largest, exponent);
    sum *= exponential(largest - raised);
    largest = raised;
  }
  // After make_room(x).
  XLAUNCH_ELEMENT void add(float x) { sum += exponential(x - largest); }
  XLAUNCH_ELEMENT void merge(LogSumExp other) {
    make_room(other.largest);
    sum += other.sum * exponential(other.largest - largest);
  }
  XLAUNCH_ELEMENT float value() const { return largest + logf(sum); }
};

XLAUNCH_ELEMENT float logit_grad(float logit, bool is_target, float logsumexp, float scale) {
  return (exponential(logit - logsumexp) - (is_target ? 1.0F : 0.0F)) * scale;
}

// Adds the low 16 bits of `noise` below bf16's last place, and cuts there.
XLAUNCH_ELEMENT float round_stochastically(float value, uint64_t noise) {
  if (std::isnan(value)) return value;
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits + static_cast<uint32_t>(noise & 0xFFFF)) & 0xFFFF0000;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

// The rules of the optimizers. `decay` is what decay_of() makes of a run's weight decay.

class AdamW {
 public:
  explicit AdamW(const AdamWStep& step)
      : learning_rate_(step.learning_rate),
        forgetting_{static_cast<float>(1 - step.beta1), static_cast<float>(1 - step.beta2)},
        beta2_(static_cast<float>(step.beta2)),
        epsilon_(static_cast<float>(step.epsilon)),
        rate_(static_cast<float>(step.learning_rate / (1 - std::pow(step.beta1, step.step)))),
        correction_(static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, step.step)))) {}

  float decay_of(double weight_decay) const {
    return static_cast<float>(1 - learning_rate_ * weight_decay);
  }

  XLAUNCH_ELEMENT void update(float& weight, float grad, float& first, float& second,
                              float decay) const {
    first += (grad - first) * forgetting_.first;
    second = second * beta2_ + forgetting_.second * grad * grad;
    weight = weight * decay - rate_ * first / (sqrtf(second) * correction_ + epsilon_);
  }

 private:
  double learning_rate_;
  Pair forgetting_;
  float beta2_;
  float epsilon_;
  float rate_;
  float correction_;
};

class Sgd {
 public:
  explicit Sgd(const SgdStep& step)
      : rate_(static_cast<float>(step.learning_rate)),
        momentum_(static_cast<float>(step.momentum)) {}

  static float decay_of(double weight_decay) { return static_cast<float>(weight_decay); }

  XLAUNCH_ELEMENT void update(float& weight, float grad, float& first, float& /*second*/,
                              float decay) const {
    first = first * momentum_ + (grad + decay * weight);
    weight -= rate_ * first;
  }

 private:
  float rate_;
  float momentum_;
};

// Rounds the moments of a run's element `index` to bf16.
XLAUNCH_ELEMENT void round_moments(RandomKey key, const ElementNumbering& numbering, int64_t index,
                                   float& first, float& second) {
  int64_t number = numbering.first + index;
  if (const int64_t gap = numbering.whole_columns - numbering.local_columns; gap != 0) {
    number += number / numbering.local_columns * gap;
  }
  const uint64_t noise = key.bits(numbering.offset + number);
  first = round_stochastically(first, noise);
  second = round_stochastically(second, noise >> 16);
}

}  // namespace xlaunch::kernels::element
