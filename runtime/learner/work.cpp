#include "runtime/learner/work.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <utility>

#include "env/worker/span.h"

namespace xlaunch {

namespace {

// fp64, on the device.
at::Tensor zero_loss(const Learner& learner) {
  return at::zeros({}, at::TensorOptions(at::kDouble).device(learner.agent().device()));
}

void add_loss(const at::Tensor& total, const Learner& learner, const Work& work,
              const Lesson& lesson, const at::Tensor& scores) {
  if (scores.numel() == 0 || !learner.mesh().speaks_for_team()) return;
  const c10::NoGradGuard without_gradients;
  total.add_(lesson.loss(scores));
  if (work.sums.defined()) work.sums.add_(lesson.sums(scores));
}

// The derivative of the lesson's loss by its scores.
at::Tensor weights_from(const Lesson& lesson, const at::Tensor& scores, c10::Device device) {
  if (scores.numel() == 0) return at::zeros({0}, at::TensorOptions(at::kFloat).device(device));
  const c10::AutoGradMode with_gradients(true);
  const at::Tensor leaf = scores.detach().requires_grad_();
  lesson.loss(leaf).backward();
  return leaf.grad();
}

// Ends the adding to the pool. Its totals reach the host before the learner's step has returned.
void close_pool(Learner& learner, Pool& pool) {
  const at::Tensor totals = std::exchange(pool.sums, {});
  learner.sum_over_data(totals);
  pool.totals = totals.to(at::kCPU, /*non_blocking=*/true);
  if (!pool.term) return;
  const c10::AutoGradMode with_gradients(true);
  const at::Tensor leaf = totals.detach().requires_grad_();
  pool.term(leaf).backward();
  pool.slopes = leaf.grad().mul(learner.loss_scale()).to(at::kFloat);
}

// A pool's term needs its totals before the first backward walk. So later micro-batches add to it
// beforehand, and the first in its own forward walk. False if the job was told to stop.
bool survey(Learner& learner, const Work& work) {
  for (int64_t i = 1; i < work.micro_batches; ++i) {
    if (!learner.forward(work.lesson(i).pass, Need::sums)) return false;
  }
  return true;
}

// False if the job was told to stop.
bool add_gradients(Learner& learner, const Work& work, int64_t micro_batch,
                   const at::Tensor& own_loss) {
  Pool unused;
  Pool& pool = work.pool ? *work.pool : unused;
  const bool is_last = micro_batch + 1 == work.micro_batches;
  Lesson lesson = work.lesson(micro_batch);
  const bool knows_weights = lesson.known_weights.defined();
  std::optional<Tape> tape =
      learner.forward(std::move(lesson.pass), knows_weights ? Need::gradients : Need::both);
  if (!tape) return false;
  if (pool.sums.defined() && (pool.term || is_last)) close_pool(learner, pool);

  const at::Tensor weights = knows_weights
                                 ? lesson.known_weights
                                 : weights_from(lesson, tape->scores(), own_loss.device());
  // Recomputed stages must not add again.
  const at::Tensor sums = std::exchange(pool.sums, {});
  // In fp64, so that the division and the loss scale round only once.
  const auto scores = learner.backward(
      std::move(*tape), weights.to(at::kDouble).div(static_cast<double>(work.loss_terms)), is_last);
  pool.sums = sums;
  if (scores) add_loss(own_loss, learner, work, lesson, *scores);
  return scores.has_value();
}

// False if the job was told to stop.
bool add_all_losses(Learner& learner, const Work& work, const at::Tensor& own_loss) {
  for (int64_t i = 0; i < work.micro_batches; ++i) {
    Lesson lesson = work.lesson(i);
    const std::optional<Tape> tape = learner.forward(std::move(lesson.pass), Need::scores);
    if (!tape) return false;
    add_loss(own_loss, learner, work, lesson, tape->scores());
  }
  return true;
}

}  // namespace

std::optional<Update> learn(Learner& learner, const Work& work, double learning_rate) {
  learner.drop_update();
  const at::Tensor own_loss = zero_loss(learner);
  if (work.loss_terms == 0) return learner.step(learning_rate, own_loss);
  const bool has_term = work.pool && work.pool->term;
  if (work.pool) work.pool->sums = own_loss.new_zeros({work.pool->size});
  if (has_term && !survey(learner, work)) return std::nullopt;
  for (int64_t i = 0; i < work.micro_batches; ++i) {
    if (!add_gradients(learner, work, i, own_loss)) return std::nullopt;
  }
  Update update = learner.step(learning_rate, own_loss);
  update.loss /= static_cast<double>(work.loss_terms);
  if (has_term) update.loss += work.pool->term(work.pool->totals).item<double>();
  return update;
}

std::optional<double> evaluate(Learner& learner, const Work& work) {
  const Span span(Activity::evaluation);
  const at::Tensor own_loss = zero_loss(learner);
  if (!add_all_losses(learner, work, own_loss)) return std::nullopt;
  // Over the host's group, which gives every rank the same bits to compare with earlier losses.
  return learner.agent().control().reduce_numbers({own_loss.item<double>()}, Reduction::sum)[0] /
         static_cast<double>(work.loss_terms);
}

bool measure(Learner& learner, const Work& work) {
  return add_all_losses(learner, work, zero_loss(learner));
}

std::vector<double> total_sums(Learner& learner, const Work& work) {
  if (!work.sums.defined()) return {};
  const at::Tensor own = work.sums.cpu();
  const double* first = own.const_data_ptr<double>();
  return learner.agent().control().reduce_numbers({first, first + own.numel()}, Reduction::sum);
}

}  // namespace xlaunch
