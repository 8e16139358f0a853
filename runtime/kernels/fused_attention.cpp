#include "runtime/kernels/fused_attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <mutex>
#include <numeric>

#include "runtime/kernels/cudnn_attention.h"
#include "runtime/kernels/documents.h"
#include "runtime/kernels/table.h"
#include "runtime/tensors/slice.h"

namespace xlaunch::kernels {

namespace {

constexpr int64_t causal_from_top_left = 1;
constexpr int64_t alibi_columns = Documents::position_columns;

// Above a width of 192, PyTorch's own dispatch avoids its backward pass on sm_86 and sm_89, unless
// the width is above 224 and there is no dropout.
bool flash_takes(int64_t width, float dropout) {
  return width <= 192 || (width > 224 && width <= 256 && dropout == 0);
}

// The kernels draw their masks from the device's generator. Seeded anew for each call, it gives
// the same masks when a layer is recomputed or a run is resumed.
void seed_masks(const Attention& options, c10::Device device) {
  RandomKey key = RandomKey().fold(options.first_head);
  for (const RandomKey document : options.dropout_keys) key = key.fold(document.state());
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(key.state());
}

at::Tensor concatenated(const std::vector<at::Tensor>& pieces) {
  return pieces.size() == 1 ? pieces.front() : at::cat(pieces);
}

// One call's operands, each [tokens, some heads, width].
class Call {
 public:
  Call(AttentionKernel kernel, const at::Tensor& qkv, const Attention& options)
      : documents(Documents::of(options.offsets, qkv.device())),
        options_(options),
        width_(
            round_up(options.head_dim + (options.alibi_slopes.defined() ? alibi_columns : 0), 8)) {
    uses_flash = kernel == AttentionKernel::flash_if_possible && qkv.element_size() == 2 &&
                 flash_takes(width_, options.dropout);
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

  // At least 2: given a longest document of 1, flash attention takes a path meant for decoding.
  int64_t longest() const { return std::max<int64_t>(documents.longest(), 2); }

  // The number of keys that a query sees, if that leaves any out.
  std::optional<int64_t> window(int64_t plus = 0) const {
    if (options_.window == 0 || options_.window >= documents.longest()) return std::nullopt;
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
  // times the key's position: a few more terms of the dot product. For precision in 16 bits, the
  // slope is split into a high and a low part, and the position into three.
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

// How a run goes to the memory-efficient kernel. With documents joined end to end, its forward
// pass numbers the random draws as if there were no keys and its backward pass does not, so the two
// would drop different weights. Under dropout the documents are therefore padded to one length.
struct EfficientForm {
  at::Tensor in(const at::Tensor& x) const { return pads ? run.padded(x) : run.joined(x); }
  at::Tensor out(const at::Tensor& x) const { return pads ? run.unpadded(x) : x[0]; }
  std::optional<at::Tensor> bounds() const {
    return pads ? std::nullopt : std::optional(run.bounds());
  }

  const DocumentRun& run;
  bool pads;
};

// Each run saves its logsumexp, and the seed and offset of its masks.
constexpr size_t saved_per_run = 3;

AttentionResult efficient_forward(const Call& call, const Attention& options) {
  AttentionResult result;
  std::vector<at::Tensor> outputs;
  for (const DocumentRun& run : call.documents.runs()) {
    const EfficientForm form{run, options.dropout > 0};
    const auto all = at::_efficient_attention_forward(
        form.in(call.queries), form.in(call.keys), form.in(call.values), /*bias=*/{}, form.bounds(),
        form.bounds(), run.longest(), run.longest(), options.dropout, causal_from_top_left,
        /*compute_log_sumexp=*/true, options.score_scale(), /*seqlen_k=*/{}, call.window());
    outputs.push_back(form.out(std::get<0>(all)));
    result.saved.insert(result.saved.end(), {std::get<1>(all), std::get<2>(all), std::get<3>(all)});
  }
  result.output = concatenated(outputs);
  return result;
}

at::Tensor efficient_backward(const Call& call, const at::Tensor& dy, const AttentionResult& result,
                              const Attention& options) {
  const at::Tensor wide_dy = call.widen(dy);
  const at::Tensor output = call.widen(result.output);
  std::vector<at::Tensor> grads;
  for (const DocumentRun& run : call.documents.runs()) {
    const EfficientForm form{run, options.dropout > 0};
    const at::Tensor* saved = &result.saved.at(saved_per_run * grads.size());
    const auto [dq, dk, dv, no_bias] = at::_efficient_attention_backward(
        form.in(wide_dy), form.in(call.queries), form.in(call.keys), form.in(call.values),
        /*bias=*/{}, form.in(output), form.bounds(), form.bounds(), run.longest(), run.longest(),
        saved[0], options.dropout, saved[1], saved[2], causal_from_top_left,
        /*bias_requires_grad=*/false, options.score_scale(), /*num_splits_key=*/std::nullopt,
        call.window());
    grads.push_back(call.join(form.out(dq), form.out(dk), form.out(dv)));
  }
  return concatenated(grads);
}

// How the queries go to flash attention. Where a document has fewer queries than keys, that takes
// them for its last tokens, so the idle ones can be left out.
class FlashQueries {
 public:
  FlashQueries(const Call& call, const Attention& options)
      : tokens_(call.queries.size(0)),
        live_{.bounds = call.documents.bounds(), .longest = call.longest()} {
    const int64_t idle = std::reduce(options.idle_queries.begin(), options.idle_queries.end());
    if (idle == 0 || idle == tokens_ || !kernels_for(call.queries).attention_skips) return;
    live_ = call.documents.live_queries(options.idle_queries);
  }

  const at::Tensor& bounds() const { return live_.bounds; }
  // At least 2, as Call::longest() is.
  int64_t longest() const { return std::max<int64_t>(live_.longest, 2); }

  // From [tokens, heads, width] to the rows that the kernel gets, and back with zeros for the rest.
  at::Tensor in(const at::Tensor& x) const {
    return live_.rows.defined() ? x.index_select(0, live_.rows) : x;
  }
  at::Tensor out(const at::Tensor& x) const {
    if (!live_.rows.defined()) return x;
    return x.new_zeros({tokens_, x.size(1), x.size(2)}).index_copy_(0, live_.rows, x);
  }

 private:
  int64_t tokens_;
  LiveQueries live_;
};

AttentionResult flash_forward(const Call& call, const Attention& options) {
  const FlashQueries live(call, options);
  const auto all = at::_flash_attention_forward(
      live.in(call.queries), call.keys, call.values, live.bounds(), call.documents.bounds(),
      live.longest(), call.longest(), options.dropout, /*is_causal=*/true,
      /*return_debug_mask=*/false, options.score_scale(), call.keys_before(), call.keys_after());
  return {.output = live.out(std::get<0>(all)),
          .saved = {std::get<1>(all), std::get<2>(all), std::get<3>(all)}};
}

at::Tensor flash_backward(const Call& call, const at::Tensor& dy, const AttentionResult& result,
                          const Attention& options) {
  const FlashQueries live(call, options);
  const auto [dq, dk, dv] = at::_flash_attention_backward(
      live.in(call.widen(dy)), live.in(call.queries), call.keys, call.values,
      live.in(call.widen(result.output)), result.saved.at(0), live.bounds(),
      call.documents.bounds(), live.longest(), call.longest(), options.dropout,
      /*is_causal=*/true, result.saved.at(1), result.saved.at(2), options.score_scale(),
      call.keys_before(), call.keys_after());
  return call.join(live.out(dq), dk, dv);
}

}  // namespace

AttentionResult fused_attention(AttentionKernel kernel, const at::Tensor& qkv,
                                const Attention& options) {
  if (is_chosen_for_cudnn(qkv, options)) return cudnn_attention(qkv, options);
  const Call call(kernel, qkv, options);
  if (options.dropout > 0) seed_masks(options, qkv.device());
  AttentionResult result =
      call.uses_flash ? flash_forward(call, options) : efficient_forward(call, options);
  result.output = call.narrow(result.output).flatten(1).contiguous();
  return result;
}

at::Tensor fused_attention_backward(AttentionKernel kernel, const at::Tensor& dy,
                                    const at::Tensor& qkv, const AttentionResult& result,
                                    const Attention& options) {
  if (is_chosen_for_cudnn(qkv, options)) return cudnn_attention_backward(dy, qkv, result, options);
  const Call call(kernel, qkv, options);
  return call.uses_flash ? flash_backward(call, dy, result, options)
                         : efficient_backward(call, dy, result, options);
}

}  // namespace xlaunch::kernels
