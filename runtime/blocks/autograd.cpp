#include "runtime/blocks/autograd.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

namespace xlaunch {

namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Closure : torch::CustomClassHolder {
  explicit Closure(PairBackward function) : backward(std::move(function)) {}
  PairBackward backward;
};

// Not tensors, so that autograd does not take the outputs for inputs.
struct Operation {
  TensorPair outputs;
  PairBackward backward;
};

struct Computed : torch::autograd::Function<Computed> {
  static variable_list forward(AutogradContext* context, const at::Tensor& /*first*/,
                               const std::optional<at::Tensor>& second, Operation* operation) {
    context->set_materialize_grads(false);
    context->saved_data["has_second"] = second.has_value();
    context->saved_data["closure"] =
        c10::IValue::make_capsule(c10::make_intrusive<Closure>(std::move(operation->backward)));
    variable_list outputs{operation->outputs.first.detach()};
    if (operation->outputs.second.defined()) outputs.push_back(operation->outputs.second.detach());
    return outputs;
  }

  static variable_list backward(AutogradContext* context, variable_list grads) {
    const auto closure =
        c10::static_intrusive_pointer_cast<Closure>(context->saved_data["closure"].toCapsule());
    // Moved out, so that what it captured is freed now and not with the stage's whole graph.
    const PairBackward function = std::move(closure->backward);
    grads.resize(2);
    if (!grads[0].defined() && !grads[1].defined()) return variable_list(3);
    for (at::Tensor& grad : grads) {
      if (grad.defined()) grad = grad.contiguous();
    }
    const auto [first, second] = function({grads[0], grads[1]});
    return {first, context->saved_data["has_second"].toBool() ? second : at::Tensor(),
            at::Tensor()};
  }
};

}  // namespace

TensorPair with_pair_backward(const TensorPair& inputs, TensorPair outputs, PairBackward backward) {
  if (!c10::GradMode::is_enabled()) return outputs;
  const at::Tensor first = inputs.first.defined()
                               ? inputs.first
                               : at::empty({0}, outputs.first.options()).requires_grad_();
  const auto second = inputs.second.defined() ? std::optional(inputs.second) : std::nullopt;
  Operation operation{std::move(outputs), std::move(backward)};
  variable_list results = Computed::apply(first, second, &operation);
  results.resize(2);
  return {std::move(results[0]), std::move(results[1])};
}

at::Tensor with_backward(const at::Tensor& input, at::Tensor output, Backward backward) {
  const auto of_pair = [backward = std::move(backward)](const TensorPair& grads) {
    return TensorPair{backward(grads.first)};
  };
  return with_pair_backward({input}, {std::move(output)}, of_pair).first;
}

}  // namespace xlaunch
