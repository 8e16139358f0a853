#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/tensors/random.h"

namespace xlaunch::kernels {

// Causal attention with grouped heads, within each of several documents joined end to end.
struct Attention {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  // Document d holds tokens offsets[d] to offsets[d + 1]; the first offset is 0.
  std::vector<int64_t> offsets;

  // In a document of n tokens, the weight of key k for query q in head h is dropped if
  //   dropout_keys[d].fold(first_head + h).uniform(q * n + k) < dropout.
  // A table with `attention_drops` draws other masks, from all these keys and `first_head` at once.
  float dropout = 0;
  std::vector<RandomKey> dropout_keys;
  // This rank's first head among the whole model's.
  int64_t first_head = 0;

  // Query q sees the keys k with q - window < k <= q. With 0 it sees all up to itself.
  int64_t window = 0;
  // Head h scores score_scale() * dot(query, key) + alibi_slopes[h] * (k - q). The slopes are fp32
  // [heads] on qkv's device, or undefined.
  at::Tensor alibi_slopes;
  std::optional<double> scale;
  // A row of qkv holds all queries, then all keys, then all values; or, if interleaved, for each KV
  // head its queries, its key and its value.
  bool interleaved = false;
  // [heads], or undefined. Each softmax of head h also counts a key of score sinks[h] and value 0.
  // The backward pass adds to `sinks_grad`, in fp32, if that is defined.
  at::Tensor sinks;
  at::Tensor sinks_grad;
  // Unless this is 0, each score s becomes soft_cap * tanh(s / soft_cap). It excludes ALiBi.
  float soft_cap = 0;
  // Empty, or for each document how many of its first tokens are there only as keys and values.
  // Their output may be anything, and must get a gradient of zero. Most kernels skip them.
  std::vector<int64_t> idle_queries;

  double score_scale() const {
    return scale.value_or(1 / std::sqrt(static_cast<double>(head_dim)));
  }
};

// Strided views of qkv, or of its gradient.
struct Heads {
  at::Tensor queries;  // [tokens, kv_heads, heads / kv_heads, head_dim]
  at::Tensor keys;     // [tokens, kv_heads, head_dim]
  at::Tensor values;
};

Heads split_heads(const at::Tensor& qkv, const Attention& options);

struct AttentionResult {
  at::Tensor output;     // [tokens, heads * head_dim]
  at::Tensor logsumexp;  // fp32 [heads, tokens]; only the backward pass reads it
  // In place of `logsumexp`, what a fused kernel needs for its own backward pass.
  std::vector<at::Tensor> saved;
};

// qkv is [tokens, (heads + 2 * kv_heads) * head_dim].
AttentionResult attention(const at::Tensor& qkv, const Attention& options);

// Returns the gradient of qkv.
at::Tensor attention_backward(const at::Tensor& dy, const at::Tensor& qkv,
                              const AttentionResult& result, const Attention& options);

}  // namespace xlaunch::kernels
