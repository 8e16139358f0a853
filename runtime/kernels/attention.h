#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "runtime/spec/random.h"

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
  float dropout = 0;
  std::vector<RandomKey> dropout_keys;
  // This rank's first head among the whole model's.
  int64_t first_head = 0;
};

struct AttentionResult {
  at::Tensor output;     // [tokens, heads * head_dim]
  at::Tensor logsumexp;  // fp32 [heads, tokens]; only the backward pass reads it
};

// qkv [tokens, (heads + 2 * kv_heads) * head_dim] holds queries, then keys, then values.
AttentionResult attention(const at::Tensor& qkv, const Attention& options);

// Returns the gradient of qkv.
at::Tensor attention_backward(const at::Tensor& dy, const at::Tensor& qkv,
                              const AttentionResult& result, const Attention& options);

}  // namespace xlaunch::kernels
