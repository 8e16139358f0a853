#include "runtime/kernels/trials.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include <array>

#include "env/machine/gpus.h"
#include "runtime/kernels/low_rank.h"
#include "runtime/kernels/norm.h"
#include "runtime/kernels/optimizer.h"
#include "runtime/kernels/quantize.h"
#include "runtime/kernels/rows.h"

namespace xlaunch::kernels {

namespace {

using Tensors = std::vector<at::Tensor>;

constexpr float epsilon = 1e-5F;
constexpr int64_t heads = 4;
constexpr int64_t kv_heads = 2;

// Values in [-1.5, 2.5), the same for the same sequence of calls.
class Values {
 public:
  explicit Values(const Sample& sample) : sample_(sample) {}

  at::Tensor on_host(at::IntArrayRef sizes) {
    std::vector<float> values(c10::multiply_integers(sizes));
    for (float& value : values) value = 4 * RandomKey(0).uniform(drawn_++) - 1.5F;
    return at::tensor(values).view(sizes);
  }
  at::Tensor fp32(at::IntArrayRef sizes) { return on_host(sizes).to(sample_.device); }
  at::Tensor of(at::IntArrayRef sizes) { return on_host(sizes).to(sample_.device, sample_.type); }
  at::Tensor row() { return of({sample_.width}); }
  at::Tensor rows() { return of({sample_.tokens, sample_.width}); }
  at::Tensor by_head(int64_t count) { return of({sample_.tokens, count * sample_.head_dim}); }
  at::Tensor qkv() { return by_head(heads + 2 * kv_heads); }
  // For each token: -step, 0, step and so on.
  at::Tensor numbers(int64_t step) const {
    return at::arange(-1, sample_.tokens - 1).mul_(step).to(sample_.device);
  }

 private:
  Sample sample_;
  uint64_t drawn_ = 0;
};

Tensors try_norms(const Sample& sample) {
  Values values(sample);
  const Tensors in{values.rows(), values.rows(), values.rows(), values.row(), values.row()};
  const at::Tensor grads = values.fp32({3, sample.width});
  const NormedSum added = add_rms_norm(in[0], in[1], in[3], epsilon);
  return {added.sum,
          added.normed,
          layer_norm(in[0], in[3], in[4], epsilon),
          rms_norm_backward(in[1], in[0], in[3], epsilon, grads[0], in[2]),
          layer_norm_backward(in[1], in[0], in[3], epsilon, grads[1], grads[2]),
          grads};
}

Tensors try_head_norms(const Sample& sample) {
  Values values(sample);
  const HeadNorms norms{heads, kv_heads, values.of({sample.head_dim}), values.of({sample.head_dim}),
                        epsilon};
  const Tensors in{values.qkv(), values.qkv(), values.fp32({2, sample.head_dim})};
  rms_norm_heads_backward(in[1], in[0], norms, in[2][0], in[2][1]);
  return {rms_norm_heads(in[0], norms), in[1], in[2]};
}

Tensors try_swiglu(const Sample& sample) {
  Values values(sample);
  const at::Tensor gate_up = values.of({sample.tokens, 2 * sample.width});
  return {swiglu(gate_up), swiglu_backward(values.rows(), gate_up)};
}

Tensors try_gelu(const Sample& sample) {
  Values values(sample);
  const Tensors in{values.rows(), values.rows()};
  return {gelu(in[0], Gelu::erf), gelu_backward(in[1], in[0], Gelu::erf), gelu(in[0], Gelu::tanh),
          gelu_backward(in[1], in[0], Gelu::tanh)};
}

Tensors try_dropout(const Sample& sample) {
  Values values(sample);
  const Tensors in{values.rows(), values.rows()};
  const Dropout options{0.25F, RandomKey(1), values.numbers(1000), 5};
  return {dropout(in[0], options), dropout(in[0], options, in[1])};
}

Tensors try_rope(const Sample& sample) {
  Values values(sample);
  const Tensors in{values.qkv(), values.qkv(),
                   values.fp32({2, sample.tokens, sample.head_dim / 2})};
  rotate_heads(in[0], heads + kv_heads, in[2][0], in[2][1], /*inverse=*/false);
  rotate_heads(in[1], heads + kv_heads, in[2][0], in[2][1], /*inverse=*/true);
  return {in[0], in[1]};
}

Tensors try_cross_entropy(const Sample& sample) {
  Values values(sample);
  const at::Tensor logits = values.rows();
  // The first target and the last few are another rank's.
  const at::Tensor targets = values.numbers(sample.width / sample.tokens + 3);
  const at::Tensor statistics = logit_statistics(logits, targets);
  replace_logits_by_grad(logits, targets, statistics[0], values.fp32({sample.tokens}).mul_(32));
  return {statistics, logits};
}

Tensors try_optimizer(const Sample& sample) {
  Values values(sample);
  const int64_t count = sample.tokens * sample.width + 16;
  // The runs begin and end inside a CUDA thread's pack, and have gaps between them.
  const std::array runs{
      TensorRun{{0, 3}, 0.1, RandomKey(1), {7, 11, 24, 48}},
      TensorRun{{3, count / 2 - 4}, 0, RandomKey(2), {0, 0, 1, 1}},
      TensorRun{{count / 2 + 1, count / 2 - 2}, 0.3, RandomKey(3), {7, 11, 24, 48}}};
  const at::Tensor grad = values.fp32({count});
  Tensors results{at::tensor(1.0, at::kDouble).squeeze().to(sample.device)};
  add_sum_of_squares(results[0], grad, std::array{runs[1].stretch, runs[2].stretch});
  const auto fresh_state = [&](at::ScalarType moments, float grad_scale) {
    const ShardState state{values.fp32({count}),
                           grad,
                           values.fp32({count}).to(moments),
                           values.on_host({count}).abs().to(sample.device, moments),
                           values.of({count}),
                           at::tensor(grad_scale).squeeze().to(sample.device)};
    results.insert(results.end(),
                   {state.master, state.first_moment, state.second_moment, state.copy});
    return state;
  };
  const AdamWStep step{0.1, 0.9, 0.95, 1e-8, 3};
  adamw(fresh_state(at::kFloat, 0.5F), runs, step);
  adamw(fresh_state(at::kBFloat16, 0.5F), runs, step);
  adamw(fresh_state(at::kFloat, NAN), runs, step);
  for (const bool has_momentum : {false, true}) {
    ShardState state = fresh_state(at::kFloat, 0.5F);
    state.second_moment.reset();
    if (!has_momentum) state.first_moment.reset();
    sgd(state, runs, {0.1, has_momentum ? 0.9 : 0});
  }
  return results;
}

// Queries and values are adapted, and the keys between them are not. The scale and dropout's gain
// are powers of two, so that it makes no difference where they are applied.
Tensors try_low_rank(const Sample& sample) {
  Values values(sample);
  const int64_t rank = sample.head_dim % 8 == 0 ? 16 : 19;
  const int64_t rows = sample.head_dim;
  LowRank adapter{
      {.each = {{{0, 0, 2 * rows, RandomKey(1)}, {3 * rows, 2 * rows, rows, RandomKey(2)}}},
       .count = 2,
       .rank = rank,
       .outputs = 4 * rows,
       .scale = 2,
       .first_column = 5},
      values.numbers(1000)};
  const at::Tensor x = values.rows();
  const at::Tensor dy = values.by_head(4);
  const at::Tensor down = values.of({2 * rank, sample.width});
  const at::Tensor inner = values.of({sample.tokens, 2 * rank});
  Tensors results{join_up_factors(values.of({3 * rows, rank}), adapter)};
  for (const float rate : {0.0F, 0.5F}) {
    adapter.parts.dropout = rate;
    const Tensors sums{values.fp32({3 * rows, rank}), values.fp32(down.sizes()), values.rows()};
    add_factor_grads({sums[0], dy, inner}, {sums[1], x, inner.flip(0)}, adapter);
    results.insert(results.end(), {sums[0], sums[1]});
    if (rate == 0) continue;
    add_down_input_grad(sums[2], inner, down, adapter);
    results.insert(results.end(), {sums[2], project_down(x, down, adapter)});
  }
  return results;
}

Tensors try_dequantize(const Sample& sample) {
  const at::Tensor weights = Values(sample).on_host({sample.tokens, sample.width});
  Tensors results;
  for (const RowFormat format : {RowFormat{Quantization::nf4, true, sample.width},
                                 {Quantization::fp4, false, sample.width},
                                 {Quantization::int8, false, sample.width}}) {
    Quantizer quantizer(format, 0);
    if (quantizer.needs_measuring()) quantizer.measure(weights.flatten());
    results.push_back(
        dequantize(quantizer.encode(weights, 0).to(sample.device), format, sample.type));
  }
  return results;
}

Tensors try_weight_grad(const Sample& sample) {
  Values values(sample);
  const Tensors in{values.fp32({sample.head_dim, sample.width}), values.by_head(1), values.rows()};
  add_linear_weight_grad(in[0], in[1], in[2], /*scale=*/0.5);
  return {in[0]};
}

Attention three_documents(const Sample& sample) {
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_dim = sample.head_dim,
          .offsets = {0, 1, sample.tokens / 3 + 1, sample.tokens}};
}

// The last document has so many idle queries.
Tensors try_attention_with(const Sample& sample, int64_t idle) {
  Values values(sample);
  Attention plain = three_documents(sample);
  if (idle > 0) plain.idle_queries = {0, 0, idle};
  Attention windowed = plain;
  windowed.window = sample.tokens / 4 + 1;
  Attention biased = plain;
  biased.alibi_slopes = values.on_host({heads}).abs().div(8).to(sample.device);
  biased.interleaved = true;

  const auto without_idle = [&](const at::Tensor& x) {
    at::Tensor rows = x.clone();
    rows.narrow(0, plain.offsets[2], idle).zero_();
    return rows;
  };
  const Tensors in{values.qkv(), without_idle(values.by_head(heads))};
  Tensors results;
  for (const Attention& options : {plain, windowed, biased}) {
    const AttentionResult result = attention(in[0], options);
    results.push_back(without_idle(result.output));
    results.push_back(attention_backward(in[1], in[0], result, options));
  }
  return results;
}

Tensors try_attention(const Sample& sample) {
  return try_attention_with(sample, 0);
}

Tensors try_idle_queries(const Sample& sample) {
  return try_attention_with(sample, sample.tokens / 4);
}

// A fused kernel draws other masks than its twin, so their outputs cannot be compared. Instead this
// returns three numbers that are 1 for any correct kernel:
//   - dot(gradient of the values, values) / dot(dy, output), with the output as dy. The output is
//     linear in the values, so the ratio is 1 if both passes drop the same weights.
//   - Whether the same dropout keys give the same output again.
//   - Whether the output differs from the one without dropout.
Tensors try_attention_dropout(const Sample& sample) {
  const at::Tensor qkv = Values(sample).qkv().sub(0.5);
  Attention options = three_documents(sample);
  const at::Tensor undropped = attention(qkv, options).output;
  options.dropout = 0.5F;
  options.dropout_keys = {RandomKey(1), RandomKey(2), RandomKey(3)};
  const AttentionResult result = attention(qkv, options);
  const at::Tensor grad = attention_backward(result.output, qkv, result, options);
  const auto dot = [](const at::Tensor& a, const at::Tensor& b) {
    return a.cpu().to(at::kDouble).mul(b.cpu()).sum().item<double>();
  };
  const std::array ones{dot(split_heads(grad, options).values, split_heads(qkv, options).values) /
                            dot(result.output, result.output),
                        attention(qkv, options).output.equal(result.output) ? 1.0 : 0.0,
                        result.output.equal(undropped) ? 0.0 : 1.0};
  return {at::tensor(ones).to(sample.type)};
}

template <auto... entries>
void drop(KernelTable& table) {
  ((table.*entries = {}), ...);
}

// Relative to the expected tensor's largest element. fp32 allows for approximate exponentials and
// for sums in another order; the others for a few roundings.
double tolerance_of(at::ScalarType type) {
  return type == at::kBFloat16 ? 0x1p-6 : type == at::kHalf ? 0x1p-9 : 0x1p-14;
}

}  // namespace

std::span<const Trial> trials() {
  using T = KernelTable;
  static const auto all = std::to_array<Trial>({
      {"norm", drop<&T::normalize, &T::normalize_backward>, try_norms},
      {"head norm", drop<&T::normalize_heads, &T::normalize_heads_backward>, try_head_norms},
      {"SwiGLU", drop<&T::swiglu, &T::swiglu_backward>, try_swiglu},
      {"GELU", drop<&T::gelu, &T::gelu_backward>, try_gelu},
      {"dropout", drop<&T::dropout>, try_dropout},
      {"RoPE", drop<&T::rotate_heads>, try_rope},
      {"cross-entropy", drop<&T::logit_statistics, &T::replace_logits_by_grad>, try_cross_entropy},
      {"the optimizer", drop<&T::adamw, &T::sgd, &T::add_sum_of_squares>, try_optimizer},
      {"dequantisation", drop<&T::dequantize>, try_dequantize},
      {"weight gradient", drop<&T::add_linear_weight_grad, &T::has_cpu_products>, try_weight_grad},
      {"attention", drop<&T::attention, &T::attention_backward, &T::has_cpu_products>,
       try_attention},
      {"attention dropout", drop<&T::attention_drops>, try_attention_dropout},
      {"attention over shared prefixes", drop<&T::attention_skips>, try_idle_queries},
      {"LoRA",
       drop<&T::join_up_factors, &T::project_dropped, &T::add_dropped_input_grad,
            &T::add_factor_grads>,
       try_low_rank},
  });
  return all;
}

std::optional<std::string> Trial::find_fault(const Sample& sample) const {
  Sample on_cpu = sample;
  on_cpu.device = at::kCPU;
  Tensors expected;
  {
    KernelTable& table = kernels_of(at::kCPU);
    const auto restore = c10::make_scope_exit([&table, whole = table] { table = whole; });
    drop(table);
    expected = run(on_cpu);
  }
  return find_difference([&] { return run(sample); }, expected);
}

std::optional<std::string> find_difference(const std::function<Tensors()>& run,
                                           const Tensors& expected) {
  try {
    const Tensors actual = run();
    for (size_t i = 0; i < expected.size(); ++i) {
      const at::Tensor wanted = expected[i].to(at::kFloat);
      const double error = actual[i].to(wanted.device()).sub(wanted).abs_().max().item<double>() /
                           wanted.abs().max().item<double>();
      if (error <= tolerance_of(expected[i].scalar_type())) continue;
      return fmt::format("result {} is off by {:.2g} of its size", i + 1, error);
    }
  } catch (const std::exception& error) {
    const std::string text = error.what();
    if (says_gpu_is_full(text)) throw;
    return text.substr(0, text.find('\n'));
  }
  return std::nullopt;
}

std::vector<std::string> drop_wrong_kernels(c10::Device device, at::ScalarType type) {
  std::vector<std::string> dropped;
  for (const Trial& trial : trials()) {
    if (const auto fault = trial.find_fault({device, type})) {
      trial.drop(kernels_of(device));
      dropped.push_back(fmt::format("{} ({})", trial.name, *fault));
    }
  }
  return dropped;
}

}  // namespace xlaunch::kernels
