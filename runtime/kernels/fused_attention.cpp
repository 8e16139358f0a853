#include "runtime/kernels/fused_attention.h"

#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "runtime/kernels/transfer.h"
#include "runtime/spec/slice.h"

namespace xlaunch::kernels {

namespace {

constexpr int64_t causal_from_top_left = 1;
constexpr int64_t alibi_columns = 6;

// For widths from 193 to 224, PyTorch's own dispatch avoids its backward pass on sm_86 and sm_89.
bool flash_takes(int64_t width) {
  return width <= 192 || (width > 224 && width <= 256);
}

// Consecutive documents. The memory-efficient backward pass reserves the longest one's room for
// each of them, so very uneven ones go in several calls.
struct Batch {
  int64_t first_document = 0;
  int64_t first_token = 0;
  std::vector<int32_t> offsets{0};
  int64_t longest = 0;
  at::Tensor bounds;

  int64_t documents() const { return std::ssize(offsets) - 1; }
};

std::vector<Batch> batches_of(const std::vector<int32_t>& offsets, c10::Device device) {
  const int64_t most_room = int64_t{2} * offsets.back();
  std::vector<Batch> batches(1);
  for (int64_t i = 0; i + 1 < std::ssize(offsets); ++i) {
    const int64_t length = offsets[i + 1] - offsets[i];
    if ((batches.back().documents() + 1) * std::max(batches.back().longest, length) > most_room) {
      batches.push_back({.first_document = i, .first_token = offsets[i]});
    }
    Batch& batch = batches.back();
    batch.offsets.push_back(static_cast<int32_t>(offsets[i + 1] - batch.first_token));
    batch.longest = std::max(batch.longest, length);
  }
  for (Batch& batch : batches) batch.bounds = send(at::tensor(batch.offsets), device);
  return batches;
}

// What all layers of a micro-batch share.
class Documents {
 public:
  static Documents& of(const std::vector<int64_t>& offsets, c10::Device device) {
    thread_local Documents latest;
    if (latest.offsets_ != offsets) latest = Documents(offsets, device);
    return latest;
  }

  // fp32 [tokens, 1, alibi_columns]: each position in three parts that 16 bits hold exactly, twice.
  const at::Tensor& position_parts() {
    if (position_parts_.defined()) return position_parts_;
    std::vector<float> parts;
    for (size_t document = 0; document + 1 < offsets_.size(); ++document) {
      for (int64_t at = 0; at < offsets_[document + 1] - offsets_[document]; ++at) {
        for (const int64_t mask : {0xFF, 0xFF00, ~0xFFFF, 0xFF, 0xFF00, ~0xFFFF}) {
          parts.push_back(static_cast<float>(at & mask));
        }
      }
    }
    position_parts_ = send(at::tensor(parts), bounds.device()).view({-1, 1, alibi_columns});
    return position_parts_;
  }

  const std::vector<Batch>& batches() {
    if (batches_.empty()) batches_ = batches_of(kept_, bounds.device());
    return batches_;
  }

  at::Tensor bounds;  // int32, without empty documents
  int64_t longest = 0;

 private:
  Documents() = default;
  Documents(const std::vector<int64_t>& offsets, c10::Device device) : offsets_(offsets) {
    for (const int64_t offset : offsets) {
      longest = std::max(longest, offset - kept_.back());
      if (offset > kept_.back()) kept_.push_back(static_cast<int32_t>(offset));
    }
    bounds = send(at::tensor(kept_), device);
  }

  std::vector<int64_t> offsets_;
  std::vector<int32_t> kept_{0};
  std::vector<Batch> batches_;
  at::Tensor position_parts_;
};

// One call's operands, each [tokens, some heads, width].
class Call {
 public:
  Call(AttentionKernel kernel, const at::Tensor& qkv, const Attention& options)
      : documents(Documents::of(options.offsets, qkv.device())),
        options_(options),
        width_(
            divide_up(options.head_dim + (options.alibi_slopes.defined() ? alibi_columns : 0), 8) *
            8) {
    uses_flash = kernel == AttentionKernel::flash_if_possible && qkv.element_size() == 2 &&
                 flash_takes(width_);
    const Heads own = split_heads(qkv, options);
    queries = widen(own.queries.flatten(1, 2));
    keys = widen(own.keys);
    values = widen(own.values);
    if (options.alibi_slopes.defined()) fold_in_alibi();
    if (!uses_flash && options.kv_heads < options.heads) {
      keys = for_every_head(keys);
      values = for_every_head(values);
    }
  }

  // Both kernels need a multiple of 8 columns; zeros change no score.
  at::Tensor widen(const at::Tensor& x) const {
    at::Tensor by_head = x.dim() == 3 ? x : x.view({x.size(0), -1, options_.head_dim});
    if (width_ == options_.head_dim) return by_head;
    return at::constant_pad_nd(by_head, {0, width_ - options_.head_dim});
  }

  at::Tensor narrow(const at::Tensor& x) const { return x.narrow(2, 0, options_.head_dim); }

  // Told that it is 1, flash attention would take a path that is meant for decoding.
  int64_t longest() const { return std::max<int64_t>(documents.longest, uses_flash ? 2 : 1); }

  // The number of keys that a query sees, if that leaves any out.
  std::optional<int64_t> window(int64_t plus = 0) const {
    if (options_.window == 0 || options_.window >= documents.longest) return std::nullopt;
    return options_.window + plus;
  }
  std::optional<int64_t> keys_before() const { return window(-1); }
  std::optional<int64_t> keys_after() const {
    return window() ? std::optional<int64_t>(0) : std::nullopt;
  }

  // The gradient of qkv from those of the operands.
  at::Tensor join(const at::Tensor& dq, const at::Tensor& dk, const at::Tensor& dv) const {
    const auto by_group = [&](const at::Tensor& x) {
      return narrow(x).unflatten(1, {options_.kv_heads, -1});
    };
    const auto summed = [&](const at::Tensor& x) {
      return x.size(1) == options_.kv_heads ? by_group(x) : by_group(x).sum(2, /*keepdim=*/true);
    };
    if (options_.interleaved) return at::cat({by_group(dq), summed(dk), summed(dv)}, 2).flatten(1);
    return at::cat({narrow(dq).flatten(1), summed(dk).flatten(1), summed(dv).flatten(1)}, 1);
  }

  Documents& documents;
  bool uses_flash = false;
  at::Tensor queries, keys, values;

 private:
  at::Tensor for_every_head(const at::Tensor& x) const {
    return x.unsqueeze(2)
        .expand({-1, -1, options_.heads / options_.kv_heads, -1})
        .flatten(1, 2)
        .contiguous();
  }

  // A bias matrix would grow with the square of the length, and neither kernel takes one with
  // several documents. But softmax ignores what depends on the query alone, which leaves slope
  // times the key's position: a few more terms of the dot product. The slope is in two parts too.
  void fold_in_alibi() const {
    const at::Tensor slopes = options_.alibi_slopes.div(options_.score_scale());
    const at::Tensor high = slopes.to(queries.scalar_type()).to(at::kFloat);
    const at::Tensor low = slopes.sub(high);
    queries.narrow(2, options_.head_dim, alibi_columns)
        .copy_(at::stack({high, high, high, low, low, low}, 1));
    keys.narrow(2, options_.head_dim, alibi_columns).copy_(documents.position_parts());
  }

  const Attention& options_;
  int64_t width_;
};

// The result's logsumexp is [documents, heads, positions].
at::Tensor efficient_backward(const Call& call, const at::Tensor& dy, const AttentionResult& result,
                              double scale) {
  const at::Tensor unread_seed = at::empty({}, at::kLong);
  const at::Tensor wide_dy = call.widen(dy);
  const at::Tensor output = call.widen(result.output);
  std::vector<at::Tensor> grads;
  for (const Batch& batch : call.documents.batches()) {
    const auto part = [&](const at::Tensor& x) {
      return x.narrow(0, batch.first_token, batch.offsets.back()).unsqueeze(0);
    };
    const auto [dq, dk, dv, no_bias] = at::_efficient_attention_backward(
        part(wide_dy), part(call.queries), part(call.keys), part(call.values), /*bias=*/{},
        part(output), batch.bounds, batch.bounds, batch.longest, batch.longest,
        result.logsumexp.narrow(0, batch.first_document, batch.documents()), /*dropout_p=*/0,
        unread_seed, unread_seed, causal_from_top_left, /*bias_requires_grad=*/false, scale,
        /*num_splits_key=*/std::nullopt, call.window());
    grads.push_back(call.join(dq[0], dk[0], dv[0]));
  }
  return grads.size() == 1 ? grads.front() : at::cat(grads);
}

}  // namespace

AttentionResult fused_attention(AttentionKernel kernel, const at::Tensor& qkv,
                                const Attention& options) {
  const Call call(kernel, qkv, options);
  const at::Tensor& bounds = call.documents.bounds;
  const int64_t longest = call.longest();
  const auto result_of = [&](const at::Tensor& output, const at::Tensor& logsumexp) {
    return AttentionResult{call.narrow(output).flatten(1).contiguous(), logsumexp};
  };
  if (call.uses_flash) {
    const auto all = at::_flash_attention_forward(
        call.queries, call.keys, call.values, bounds, bounds, longest, longest, /*dropout_p=*/0,
        /*is_causal=*/true, /*return_debug_mask=*/false, options.score_scale(), call.keys_before(),
        call.keys_after());
    return result_of(std::get<0>(all), std::get<1>(all));
  }
  const auto all = at::_efficient_attention_forward(
      call.queries.unsqueeze(0), call.keys.unsqueeze(0), call.values.unsqueeze(0), /*bias=*/{},
      bounds, bounds, longest, longest, /*dropout_p=*/0, causal_from_top_left,
      /*compute_log_sumexp=*/true, options.score_scale(), /*seqlen_k=*/{}, call.window());
  return result_of(std::get<0>(all)[0], std::get<1>(all));
}

at::Tensor fused_attention_backward(AttentionKernel kernel, const at::Tensor& dy,
                                    const at::Tensor& qkv, const AttentionResult& result,
                                    const Attention& options) {
  const Call call(kernel, qkv, options);
  const at::Tensor& bounds = call.documents.bounds;
  const int64_t longest = call.longest();
  if (call.uses_flash) {
    const at::Tensor unread_seed = at::empty({2}, qkv.options().dtype(at::kUInt64));
    const auto [dq, dk, dv] = at::_flash_attention_backward(
        call.widen(dy), call.queries, call.keys, call.values, call.widen(result.output),
        result.logsumexp, bounds, bounds, longest, longest, /*dropout_p=*/0, /*is_causal=*/true,
        unread_seed, unread_seed, options.score_scale(), call.keys_before(), call.keys_after());
    return call.join(dq, dk, dv);
  }
  return efficient_backward(call, dy, result, options.score_scale());
}

}  // namespace xlaunch::kernels
