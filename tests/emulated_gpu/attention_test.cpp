// What fused_attention.cpp does around LibTorch's CUDA kernels. The twin stands in for those,
// behind the checks that they make of their arguments.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <torch/library.h>

#include <map>

#include "runtime/kernels/fused_attention.h"
#include "runtime/kernels/twin/twin.h"
#include "tests/runtime/kernels/compare.h"

// LibTorch has a CHECK of its own.
#undef CHECK
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

namespace xlaunch::kernels::test {

namespace {

using Arguments = std::map<std::string, c10::IValue>;

Attention options_of(const Arguments& given, bool is_flash) {
  const at::Tensor bounds = given.at(is_flash ? "cum_seq_q" : "cu_seqlens_q").toTensor();
  const at::Tensor query = given.at("query").toTensor();
  Attention options{.heads = query.size(-2),
                    .kv_heads = given.at("key").toTensor().size(-2),
                    .head_dim = query.size(-1),
                    .offsets = {bounds.data_ptr<int>(), bounds.data_ptr<int>() + bounds.numel()},
                    .scale = given.at("scale").toDouble()};
  const int64_t longest = given.at(is_flash ? "max_q" : "max_seqlen_q").toInt();
  REQUIRE(longest >= bounds.diff().max().item<int64_t>());
  REQUIRE(options.head_dim % 8 == 0);
  REQUIRE(query.dim() == (is_flash ? 3 : 4));
  if (is_flash) {
    REQUIRE((query.element_size() == 2 && options.head_dim <= 256));
    REQUIRE((options.head_dim <= 192 || options.head_dim > 224));
    REQUIRE(given.at("is_causal").toBool());
    options.window = given.at("window_size_left").toOptional<int64_t>().value_or(-1) + 1;
  } else {
    REQUIRE((options.kv_heads == options.heads && longest <= query.size(1)));
    REQUIRE(given.at("custom_mask_type").toInt() == 1);
    options.window = given.at("window_size").toOptional<int64_t>().value_or(0);
  }
  return options;
}

// The memory-efficient kernel's logsumexp is [documents, heads, positions].
at::Tensor by_document(const at::Tensor& logsumexp, const std::vector<int64_t>& offsets) {
  at::Tensor padded =
      logsumexp.new_zeros({std::ssize(offsets) - 1, logsumexp.size(0), offsets.back()});
  for (int64_t i = 0; i < padded.size(0); ++i) {
    const int64_t length = offsets[i + 1] - offsets[i];
    padded[i].narrow(1, 0, length).copy_(logsumexp.narrow(1, offsets[i], length));
  }
  return padded;
}

at::Tensor by_token(const at::Tensor& padded, const std::vector<int64_t>& offsets) {
  REQUIRE(padded.size(0) == std::ssize(offsets) - 1);
  std::vector<at::Tensor> parts(padded.size(0));
  for (int64_t i = 0; i < padded.size(0); ++i) {
    parts[i] = padded[i].narrow(1, 0, offsets[i + 1] - offsets[i]);
  }
  return at::cat(parts, 1);
}

// Boxed, because LibTorch's versions differ in the optional arguments.
void stand_in(const c10::OperatorHandle& op, c10::Stack* stack) {
  Arguments given;
  for (size_t i = 0; i < stack->size(); ++i) given[op.schema().arguments()[i].name()] = (*stack)[i];
  const bool is_flash = op.schema().name().starts_with("aten::_flash");
  const Attention options = options_of(given, is_flash);
  const auto rows = [&](const char* name) {
    const at::Tensor tensor = given.at(name).toTensor();
    REQUIRE(tensor.stride(-1) == 1);
    return tensor.reshape({tensor.size(-3), -1});
  };
  const auto like = [&](const char* name, const at::Tensor& values) {
    return values.reshape(given.at(name).toTensor().sizes());
  };
  const at::Tensor qkv = at::cat({rows("query"), rows("key"), rows("value")}, 1);
  if (op.schema().name().ends_with("forward")) {
    const AttentionResult result = twin::attention(qkv, options);
    *stack = {like("query", result.output),
              is_flash ? result.logsumexp : by_document(result.logsumexp, options.offsets)};
  } else {
    at::Tensor logsumexp = given.at("logsumexp").toTensor();
    if (!is_flash) {
      // Its working memory, in tokens, against those of the forward pass.
      REQUIRE(logsumexp.size(0) * given.at("max_seqlen_q").toInt() <= 2 * logsumexp.size(2));
      logsumexp = by_token(logsumexp, options.offsets);
    }
    const Heads grads =
        split_heads(twin::attention_backward(rows(is_flash ? "grad_out" : "grad_out_"), qkv,
                                             {rows("out"), logsumexp}, options),
                    options);
    *stack = {like("query", grads.queries), like("key", grads.keys), like("value", grads.values)};
  }
  while (stack->size() < op.schema().returns().size()) {
    const bool is_tensor =
        op.schema().returns()[stack->size()].type()->kind() == c10::TypeKind::TensorType;
    stack->push_back(is_tensor ? c10::IValue(at::Tensor()) : c10::IValue(0));
  }
}

}  // namespace

TEST_CASE("Padding, grouping and ALiBi around the fused kernels give the twin's attention") {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  for (const char* name : {"_flash_attention_forward", "_flash_attention_backward",
                           "_efficient_attention_forward", "_efficient_attention_backward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<stand_in>());
  }
  const auto kernel =
      GENERATE(AttentionKernel::flash_if_possible, AttentionKernel::memory_efficient);
  const auto type = GENERATE(at::kFloat, at::kBFloat16);
  // 300 is past what bf16 holds exactly, which ALiBi's positions must not mind.
  const Attention options = GENERATE(
      Attention{.heads = 2, .kv_heads = 2, .head_dim = 8, .offsets = {0, 1}},
      Attention{.heads = 6, .kv_heads = 2, .head_dim = 10, .offsets = {0, 9, 9, 40}, .window = 5},
      Attention{.heads = 4, .kv_heads = 2, .head_dim = 8, .offsets = {0, 2, 3, 5, 40, 42, 43, 47}},
      Attention{.heads = 1, .kv_heads = 1, .head_dim = 200, .offsets = {0, 5}},
      Attention{.heads = 4, .kv_heads = 2, .head_dim = 264, .offsets = {0, 7}, .scale = 0.1},
      Attention{.heads = 4,
                .kv_heads = 2,
                .head_dim = 16,
                .offsets = {0, 3, 303},
                .alibi_slopes = normal({4}, at::kFloat, 3, 0.2).abs(),
                .interleaved = true});
  CAPTURE(kernel, type, options.head_dim);

  const int64_t tokens = options.offsets.back();
  const at::Tensor qkv =
      normal({tokens, (options.heads + 2 * options.kv_heads) * options.head_dim}, type, 1);
  const at::Tensor dy = normal({tokens, options.heads * options.head_dim}, type, 2);
  const AttentionResult expected = twin::attention(qkv, options);
  const AttentionResult actual = fused_attention(kernel, qkv, options);
  // ALiBi's slopes keep 16 bits, and in fp32 its scores grow with the position.
  const double roundings = options.alibi_slopes.defined() && type == at::kFloat ? 32 : 3;
  check_close(actual.output, expected.output, roundings);
  check_close(fused_attention_backward(kernel, dy, qkv, actual, options),
              twin::attention_backward(dy, qkv, expected, options), roundings);
}

}  // namespace xlaunch::kernels::test
