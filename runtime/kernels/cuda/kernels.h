#pragma once

#include "runtime/kernels/cpu/kernels.h"
#include "runtime/kernels/low_rank_parts.h"
#include "runtime/tensors/quantized_row.h"

// The namesakes of runtime/kernels/cpu, on device memory and the current stream. They load 16 bytes
// at a time if every pointer and row allows that, and else one element.
namespace xlaunch::kernels::cuda {

using cpu::GradientPair;
using cpu::Matrix;
using cpu::Type;

void normalize(const Matrix& x, const cpu::Norm& norm, void* y, const void* addend, void* sum);
void normalize_backward(const void* dy, const Matrix& x, const cpu::Norm& norm,
                        const void* residual_grad, void* dx, GradientPair grads);
void normalize_heads(const Matrix& qkv, const cpu::HeadNorms& norms, void* y);
void normalize_heads_backward(void* grad, const Matrix& qkv, const cpu::HeadNorms& norms,
                              GradientPair grads);

void swiglu(const Matrix& gate_up, void* y);
void swiglu_backward(const void* dy, const Matrix& gate_up, void* d_gate_up);
void gelu(const Matrix& x, bool by_tanh, void* y);
void gelu_backward(const void* dy, const Matrix& x, bool by_tanh, void* dx);
void dropout(const Matrix& x, const cpu::Dropout& options, const void* addend, void* y);
void rotate_heads(const Matrix& x, int64_t heads, const Matrix& cos, const Matrix& sin,
                  bool inverse);

void logit_statistics(const Matrix& logits, const int64_t* targets, float* logsumexp,
                      float* target_logits);
void replace_logits_by_grad(const Matrix& logits, const int64_t* targets, const float* logsumexp,
                            const float* scales);

// FactorTerms, of runtime/kernels/low_rank.h, on plain memory.
struct Factor {
  float* grad = nullptr;
  Matrix wide;
  const void* narrow = nullptr;
};

void join_up_factors(const void* up, const LowRankParts& parts, const Matrix& joint);
// project_down and add_down_input_grad, for a dropout rate above 0.
void project_dropped(const Matrix& x, const void* down, const LowRankParts& parts,
                     const int64_t* counters, void* inner);
void add_dropped_input_grad(const Matrix& dx, const void* d_inner, const void* down,
                            const LowRankParts& parts, const int64_t* counters);
void add_factor_grads(const Factor& up, const Factor& down, const LowRankParts& parts,
                      const int64_t* counters);

void adamw(const cpu::ShardBuffers& shard, std::span<const TensorRun> runs, const AdamWStep& step);
void sgd(const cpu::ShardBuffers& shard, std::span<const TensorRun> runs, const SgdStep& step);
void add_sum_of_squares(const float* values, std::span<const Stretch> stretches, double* total);

void dequantize(const uint8_t* rows, const RowFormat& format, const Matrix& weights);

}  // namespace xlaunch::kernels::cuda
