#include "tests/emulated_gpu/stand_ins.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randint.h>
#include <cuda_runtime_api.h>
#include <torch/library.h>

#include <map>

#include "runtime/kernels/gpu_table.h"
#include "runtime/kernels/twin/twin.h"
#include "tests/support/torch_check.h"

namespace xlaunch::kernels::test {

namespace {

// One call of any of the six operators. Boxed, because LibTorch's versions differ in the optional
// arguments.
class Call {
 public:
  Call(const c10::OperatorHandle& op, const c10::Stack& stack)
      : is_flash(op.schema().name().starts_with("aten::_flash")),
        is_cudnn(op.schema().name().find("cudnn") != std::string::npos),
        is_backward(op.schema().name().ends_with("backward")) {
    for (size_t i = 0; i < stack.size(); ++i) given_[op.schema().arguments()[i].name()] = stack[i];
    const at::Tensor query = by_head("query");
    options = {.heads = query.size(-2),
               .kv_heads = by_head("key").size(-2),
               .head_dim = query.size(-1),
               .offsets = offsets(),
               .dropout = static_cast<float>(given_.at("dropout_p").toDouble()),
               .scale = given_.at("scale").toDouble()};
    REQUIRE(options.head_dim % 8 == 0);
    REQUIRE(query.dim() == (is_flash ? 3 : 4));
    if (is_flash) check_flash();
    if (is_cudnn) REQUIRE((given_.at("is_causal").toBool() && query.element_size() == 2));
    if (!is_flash && !is_cudnn) check_efficient();
  }

  at::Tensor tensor(const char* name) const { return given_.at(name).toTensor(); }

  // [tokens, all heads' columns]
  at::Tensor rows(const char* name) const {
    REQUIRE(tensor(name).stride(-1) == 1);
    if (!has_fewer_rows(name)) return by_head(name).reshape({options.offsets.back(), -1});
    const at::Tensor given = tensor(name).flatten(1);
    return given.new_zeros({options.offsets.back(), given.size(1)})
        .index_copy_(0, query_rows_, given);
  }

  at::Tensor like(const char* name, const at::Tensor& all) const {
    const at::Tensor values = has_fewer_rows(name) ? all.index_select(0, query_rows_) : all;
    const at::Tensor shaped = values.reshape(by_head(name).sizes());
    return is_cudnn ? shaped.transpose(1, 2) : shaped;
  }

  void draw_masks_from(const at::Tensor& seed) {
    const bool differs = is_backward && EmulatedGpu::backward_draws_other_masks;
    for (size_t i = 1; i < options.offsets.size(); ++i) {
      options.dropout_keys.push_back(RandomKey(seed.item<int64_t>()).fold(differs ? i + 1 : i));
    }
  }

  const bool is_flash;
  const bool is_cudnn;
  const bool is_backward;
  Attention options;

 private:
  // With the heads in the last dimension but one.
  at::Tensor by_head(const char* name) const {
    return is_cudnn ? tensor(name).transpose(1, 2) : tensor(name);
  }

  bool has_fewer_rows(const char* name) const {
    return is_flash && tensor(name).size(0) < options.offsets.back();
  }

  bool is_dense() const { return is_cudnn || (!is_flash && given_.at("cu_seqlens_q").isNone()); }

  std::vector<int64_t> offsets() const {
    if (!is_dense()) {
      const at::Tensor bounds = tensor(is_flash ? "cum_seq_k" : "cu_seqlens_q");
      REQUIRE(longest() >= bounds.diff().max().item<int64_t>());
      return {bounds.data_ptr<int>(), bounds.data_ptr<int>() + bounds.numel()};
    }
    const at::Tensor query = by_head("query");
    std::vector<int64_t> even(query.size(0) + 1);
    for (int64_t i = 0; i <= query.size(0); ++i) even[i] = i * query.size(1);
    return even;
  }

  int64_t longest() const { return given_.at(is_flash ? "max_k" : "max_seqlen_q").toInt(); }

  void check_flash() {
    REQUIRE((tensor("query").element_size() == 2 && options.head_dim <= 256));
    REQUIRE((options.head_dim <= 192 || (options.head_dim > 224 && options.dropout == 0)));
    REQUIRE(given_.at("is_causal").toBool());
    options.window = given_.at("window_size_left").toOptional<int64_t>().value_or(-1) + 1;

    // Its mask ends in the lower right corner, so a document's queries are its last tokens.
    const at::Tensor counts = tensor("cum_seq_q").diff();
    REQUIRE(counts.numel() + 1 == std::ssize(options.offsets));
    REQUIRE(given_.at("max_q").toInt() >= std::max<int64_t>(counts.max().item<int64_t>(), 2));
    std::vector<at::Tensor> rows;
    for (int64_t i = 0; i < counts.numel(); ++i) {
      const int64_t end = options.offsets[i + 1];
      rows.push_back(at::arange(end - counts[i].item<int64_t>(), end));
    }
    query_rows_ = at::cat(rows);
    REQUIRE(query_rows_.numel() == tensor("query").size(0));
    EmulatedGpu::flash_queries = query_rows_.numel();
  }

  void check_efficient() {
    REQUIRE((options.kv_heads == options.heads && longest() <= tensor("query").size(1)));
    REQUIRE(given_.at("custom_mask_type").toInt() == 1);
    // Its two passes would drop different weights.
    REQUIRE((is_dense() || options.dropout == 0));
    options.window = given_.at("window_size").toOptional<int64_t>().value_or(0);
    EmulatedGpu::most_room =
        std::max(EmulatedGpu::most_room, (std::ssize(options.offsets) - 1) * longest());
  }

  std::map<std::string, c10::IValue> given_;
  at::Tensor query_rows_;
};

void stand_in(const c10::OperatorHandle& op, c10::Stack* stack) {
  // The twin draws its masks with the table's dropout, which here is no launch of its own.
  const BorrowedTable borrowed;
  borrowed.table = {};
  Call call(op, *stack);
  EmulatedGpu::cudnn_calls += call.is_cudnn ? 1 : 0;
  TORCH_CHECK(!call.is_cudnn || !EmulatedGpu::cudnn_fails, "no execution plan\nsupports it");
  const double gain = call.is_cudnn ? EmulatedGpu::cudnn_gain : 1;
  const at::Tensor qkv = at::cat({call.rows("query"), call.rows("key"), call.rows("value")}, 1);
  std::map<std::string, at::Tensor> results;
  if (!call.is_backward) {
    const at::Tensor seed = at::randint(int64_t{1} << 40, {}, at::kLong);
    call.draw_masks_from(seed);
    const AttentionResult result = twin::attention(qkv, call.options);
    results = {{"output", call.like("query", result.output)},
               {call.is_flash ? "softmax_logsumexp" : "logsumexp", result.logsumexp},
               {call.is_flash ? "rng_state" : "philox_seed", seed}};
  } else {
    call.draw_masks_from(call.tensor(call.is_flash ? "rng_state" : "philox_seed"));
    const at::Tensor dy = call.rows(call.is_flash || call.is_cudnn ? "grad_out" : "grad_out_");
    const Heads grads =
        split_heads(twin::attention_backward(dy, qkv, {call.rows("out"), call.tensor("logsumexp")},
                                             call.options),
                    call.options);
    *stack = {call.like("query", grads.queries), call.like("key", grads.keys),
              call.like("value", grads.values.mul(gain))};
  }
  stack->resize(call.is_backward ? 3 : 0);
  while (stack->size() < op.schema().returns().size()) {
    const c10::Argument& wanted = op.schema().returns()[stack->size()];
    const bool is_tensor = wanted.type()->kind() == c10::TypeKind::TensorType;
    stack->push_back(is_tensor ? c10::IValue(results[wanted.name()]) : c10::IValue(0));
  }
}

int64_t weight_grad_launches = 0;

// On a GPU this is one product with an fp32 result, which ATen lacks on the CPU.
void add_weight_grad(const at::Tensor& grad, const at::Tensor& dy, const at::Tensor& x,
                     float scale) {
  const c10::impl::ExcludeDispatchKeyGuard uncounted(c10::DispatchKey::TESTING_ONLY_GenericMode);
  ++weight_grad_launches;
  twin::add_linear_weight_grad(grad, dy, x, scale);
}

}  // namespace

struct EmulatedGpu::State {
  BorrowedTable borrowed;
  torch::Library library{torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__};
};

EmulatedGpu::EmulatedGpu() : state_(std::make_unique<State>()) {
  for (const char* name :
       {"_flash_attention_forward", "_flash_attention_backward", "_efficient_attention_forward",
        "_efficient_attention_backward", "_scaled_dot_product_cudnn_attention",
        "_scaled_dot_product_cudnn_attention_backward"}) {
    state_->library.impl(name, torch::CppFunction::makeFromBoxedFunction<stand_in>());
  }
  state_->borrowed.table = gpu_table<AttentionKernel::flash_if_possible>();
  state_->borrowed.table.add_linear_weight_grad = add_weight_grad;
  backward_draws_other_masks = cudnn_fails = false;
  cudnn_gain = 1;
  cudnn_calls = 0;
  most_room = 0;
}

EmulatedGpu::~EmulatedGpu() = default;

int64_t emulated_launches() {
  return queued_by_source + weight_grad_launches;
}

}  // namespace xlaunch::kernels::test
