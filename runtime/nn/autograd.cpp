#include "runtime/nn/autograd.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

namespace xlaunch {

namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Closure : torch::CustomClassHolder {
  explicit Closure(Backward function) : backward(std::move(function)) {}
  Backward backward;
};

// Not a tensor, so that autograd does not take the output for an input.
struct Operation {
  at::Tensor output;
  Backward backward;
};

struct Computed : torch::autograd::Function<Computed> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& /*input*/,
                            Operation* operation) {
    context->saved_data["closure"] =
        c10::IValue::make_capsule(c10::make_intrusive<Closure>(std::move(operation->backward)));
    return operation->output.detach();
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const auto closure =
        c10::static_intrusive_pointer_cast<Closure>(context->saved_data["closure"].toCapsule());
    // Moved out, so that what it captured is freed now and not with the stage's whole graph.
    const Backward function = std::move(closure->backward);
    return {function(grads[0].contiguous()), at::Tensor()};
  }
};

}  // namespace

at::Tensor with_backward(const at::Tensor& input, at::Tensor output, Backward backward) {
  if (!c10::GradMode::is_enabled()) return output;
  const at::Tensor source =
      input.defined() ? input : at::empty({0}, output.options()).requires_grad_();
  Operation operation{std::move(output), std::move(backward)};
  return Computed::apply(source, &operation);
}

}  // namespace xlaunch
