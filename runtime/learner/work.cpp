#include "runtime/learner/work.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "env/worker/span.h"

namespace xlaunch {

namespace {

// fp64, on the device.
at::Tensor zero_loss(const Learner& learner) {
  return at::zeros({}, at::TensorOptions(at::kDouble).device(learner.agent().device()));
}

// The ranks of a tensor group have the same scores, so only one of them adds.
void add_loss(const at::Tensor& total, const Learner& learner, const Lesson& lesson,
              const at::Tensor& scores) {
  if (scores.numel() == 0 || learner.mesh().index(Axis::tensor) != 0) return;
  const c10::NoGradGuard without_gradients;
  total.add_(lesson.loss(scores));
}

// The derivative of the lesson's loss by its scores.
at::Tensor weights_from(const Lesson& lesson, const at::Tensor& scores, c10::Device device) {
  if (scores.numel() == 0) return at::zeros({0}, at::TensorOptions(at::kFloat).device(device));
  const c10::AutoGradMode with_gradients(true);
  const at::Tensor leaf = scores.detach().requires_grad_();
  lesson.loss(leaf).backward();
  return leaf.grad();
}

}  // namespace

std::optional<Update> learn(Learner& learner, const Work& work, double learning_rate) {
  learner.drop_update();
  const at::Tensor own_loss = zero_loss(learner);
  if (work.loss_terms == 0) return learner.step(learning_rate, own_loss);
  const auto terms = static_cast<double>(work.loss_terms);
  for (int64_t i = 0; i < work.micro_batches; ++i) {
    Lesson lesson = work.lesson(i);
    const bool knows_weights = lesson.known_weights.defined();
    std::optional<Tape> tape =
        learner.forward(std::move(lesson.pass), knows_weights ? Need::gradients : Need::both);
    if (!tape) return std::nullopt;
    const at::Tensor weights = knows_weights
                                   ? lesson.known_weights
                                   : weights_from(lesson, tape->scores(), own_loss.device());
    // In fp64, so that the division and the loss scale round only once.
    const auto scores = learner.backward(std::move(*tape), weights.to(at::kDouble).div(terms),
                                         i + 1 == work.micro_batches);
    if (!scores) return std::nullopt;
    add_loss(own_loss, learner, lesson, *scores);
  }
  Update update = learner.step(learning_rate, own_loss);
  update.loss /= terms;
  return update;
}

std::optional<double> evaluate(Learner& learner, const Work& work) {
  const Span span(Activity::evaluation);
  const at::Tensor own_loss = zero_loss(learner);
  for (int64_t i = 0; i < work.micro_batches; ++i) {
    Lesson lesson = work.lesson(i);
    const std::optional<Tape> tape = learner.forward(std::move(lesson.pass), Need::scores);
    if (!tape) return std::nullopt;
    add_loss(own_loss, learner, lesson, tape->scores());
  }
  // Over the host's group, which gives every rank the same bits to compare with earlier losses.
  return learner.agent().control().reduce_numbers({own_loss.item<double>()}, Reduction::sum)[0] /
         static_cast<double>(work.loss_terms);
}

}  // namespace xlaunch
