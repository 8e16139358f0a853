#include "runtime/kernels/cudnn_attention.h"

#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randn.h>

#include <array>
#include <set>

#include "runtime/kernels/trials.h"

namespace xlaunch::kernels {

namespace {

// A gain within the noise of the timing is no reason to change.
constexpr double share_of_time_to_win = 0.97;
constexpr int timed_rounds = 4;

// Documents, their length, heads, KV heads, the heads' width and the type.
using Shape = std::array<int64_t, 6>;

std::set<Shape>& chosen_shapes() {
  static std::set<Shape> shapes;
  return shapes;
}

// Empty if this attention is of a kind that never goes to cuDNN.
std::optional<Shape> shape_of(const Attention& options, at::ScalarType type) {
  const int64_t documents = std::ssize(options.offsets) - 1;
  if (documents < 1 || type == at::kFloat || options.head_dim % 8 != 0 || options.head_dim > 128 ||
      options.dropout != 0 || options.alibi_slopes.defined() || options.interleaved) {
    return std::nullopt;
  }
  const int64_t length = options.offsets[1];
  // In a partial block of rows its backward pass has been seen to give NaN, for scores far beyond
  // those of any trial.
  if (length == 0 || length % 128 != 0) return std::nullopt;
  if (options.window > 0 && options.window < length) return std::nullopt;
  for (int64_t i = 0; i <= documents; ++i) {
    if (options.offsets[i] != i * length) return std::nullopt;
  }
  return Shape{documents,        length,           options.heads,
               options.kv_heads, options.head_dim, static_cast<int64_t>(type)};
}

// A view of [tokens, some heads' columns] as [documents, heads, length, head_dim].
at::Tensor by_document(const at::Tensor& x, const Attention& options) {
  return x.flatten(1)
      .unflatten(1, {-1, options.head_dim})
      .unflatten(0, {-1, options.offsets[1]})
      .transpose(1, 2);
}

at::Tensor by_token(const at::Tensor& x) {
  return x.transpose(1, 2).flatten(2).flatten(0, 1);
}

std::array<at::Tensor, 3> operands_of(const at::Tensor& qkv, const Attention& options) {
  const Heads own = split_heads(qkv, options);
  return {by_document(own.queries, options), by_document(own.keys, options),
          by_document(own.values, options)};
}

}  // namespace

std::optional<std::string> race_cudnn(const Attention& shape, const at::TensorOptions& like,
                                      const Stopwatch& stopwatch) {
  const auto key = shape_of(shape, like.dtype().toScalarType());
  if (!key || chosen_shapes().contains(*key)) return std::nullopt;
  const auto draw = [&](int64_t heads) {
    return at::randn({shape.offsets.back(), heads * shape.head_dim}, like);
  };
  const at::Tensor qkv = draw(shape.heads + 2 * shape.kv_heads);
  const at::Tensor dy = draw(shape.heads);
  const auto passes_by = [&](auto forward, auto backward) {
    return [=, &shape] {
      const AttentionResult result = forward(qkv, shape);
      return std::vector{result.output, backward(dy, qkv, result, shape)};
    };
  };
  const auto seconds_of = [&](const auto& passes) {
    return stopwatch([&] {
      for (int round = 0; round < timed_rounds; ++round) passes();
    });
  };
  const auto present = passes_by(attention, attention_backward);
  const auto challenger = passes_by(cudnn_attention, cudnn_attention_backward);

  // This also builds cuDNN's plans, before anything is timed.
  if (auto fault = find_difference(challenger, present())) return fault;
  if (seconds_of(challenger) < share_of_time_to_win * seconds_of(present)) {
    chosen_shapes().insert(*key);
  }
  return std::nullopt;
}

bool is_chosen_for_cudnn(const at::Tensor& qkv, const Attention& options) {
  if (!has_cudnn_won_a_race()) return false;
  const auto key = shape_of(options, qkv.scalar_type());
  return key && chosen_shapes().contains(*key);
}

bool has_cudnn_won_a_race() {
  return !chosen_shapes().empty();
}

AttentionResult cudnn_attention(const at::Tensor& qkv, const Attention& options) {
  const auto [queries, keys, values] = operands_of(qkv, options);
  const auto all = at::_scaled_dot_product_cudnn_attention(
      queries, keys, values, /*attn_bias=*/{}, /*compute_log_sumexp=*/true, /*dropout_p=*/0,
      /*is_causal=*/true, /*return_debug_mask=*/false, options.score_scale());
  // The logsumexp, and the seed and offset of masks that it did not draw.
  return {.output = by_token(std::get<0>(all)).contiguous(),
          .saved = {std::get<1>(all), std::get<6>(all), std::get<7>(all)}};
}

at::Tensor cudnn_attention_backward(const at::Tensor& dy, const at::Tensor& qkv,
                                    const AttentionResult& result, const Attention& options) {
  const auto [queries, keys, values] = operands_of(qkv, options);
  const int64_t length = options.offsets[1];
  const auto [dq, dk, dv] = at::_scaled_dot_product_cudnn_attention_backward(
      by_document(dy, options), queries, keys, values, by_document(result.output, options),
      result.saved.at(0), result.saved.at(1), result.saved.at(2), /*attn_bias=*/{},
      /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, length, length, /*dropout_p=*/0, /*is_causal=*/true,
      options.score_scale());
  return at::cat({by_token(dq), by_token(dk), by_token(dv)}, 1);
}

}  // namespace xlaunch::kernels
