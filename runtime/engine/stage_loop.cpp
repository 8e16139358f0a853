#include "runtime/engine/stage_loop.h"

#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "env/worker/span.h"

namespace xlaunch {

namespace {

// Cuts the graph at a stage's boundary.
at::Tensor as_leaf(const at::Tensor& x) {
  return x.defined() ? x.detach().requires_grad_(x.is_floating_point()) : x;
}

}  // namespace

StageLoop::StageLoop(const ModelShape& model, const Mesh& mesh, const ShardPolicy& policy,
                     c10::Device device, Heartbeat& heartbeat, std::function<bool()> should_stop)
    : stages_(model.stages),
      weights_of_(stages_.size()),
      first_stage_of_(model.units.size()),
      recompute_(policy.recompute),
      heartbeat_(heartbeat),
      should_stop_(std::move(should_stop)),
      link_(device) {
  parameters_.axis = {
      mesh.tensor.rank(), mesh.tensor.size(),
      [&group = mesh.tensor](const at::Tensor& tensor) { group.all_reduce(tensor).wait(); }};
  for (const auto& unit : model.units) {
    heartbeat_.enter(Phase::loading, 0);
    units_.emplace_back(unit, mesh, policy, link_, parameters_);
  }
  for (const auto& unit : model.frozen_units) {
    heartbeat_.enter(Phase::loading, 0);
    frozen_units_.emplace_back(unit, mesh, policy, link_, parameters_);
  }
  parameters_.adapters = model.adapters;
  parameters_.remakes_activations = policy.remake;
  for (size_t stage = stages_.size(); stage-- > 0;) {
    for (const size_t unit : stages_[stage]) {
      first_stage_of_[unit] = first_trained_stage_ = stage;
      weights_of_[stage].push_back(&units_[unit].weights());
    }
  }
  for (size_t stage = 0; stage < model.frozen_stages.size(); ++stage) {
    for (const size_t unit : model.frozen_stages[stage]) {
      weights_of_[stage].push_back(&frozen_units_[unit].weights());
    }
  }
}

void StageLoop::begin_update(int64_t step) {
  step_ = step;
  for (Unit& unit : units_) unit.reset_gradients();
}

std::optional<at::Tensor> StageLoop::accumulate(Pass* pass, float grad_scale,
                                                bool is_last_micro_batch) {
  const c10::AutoGradMode with_gradients(true);
  // Autograd would hand each stage to a thread of the device's, and wait for it.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  const size_t last = stages_.size() - 1;
  std::vector<Activation> kept(stages_.size());
  kept[last].input = as_leaf(forward(pass, Phase::forward, &kept));

  const Span span(Activity::backward);
  at::Tensor loss;
  at::Tensor grad;
  for (size_t stage = last + 1; stage-- > first_trained_stage_;) {
    const auto next = stage > first_trained_stage_ ? std::optional(stage - 1) : std::nullopt;
    visit(stage, next, Phase::backward, [&] {
      for (const size_t unit : stages_[stage]) units_[unit].open_gradients();
      if (pass == nullptr) return;
      Activation activation = std::move(kept[stage]);
      if (stage == last) {
        loss = pass->loss(activation.input, grad_scale);
      } else {
        backward(stage, *pass, activation, grad);
      }
      pass->after_backward(stage);
      grad = activation.input.defined() ? activation.input.grad() : at::Tensor();
    });
    if (!is_stopped_) reduce_finished_units(stage, is_last_micro_batch);
  }
  while (!reducing_.empty()) continue_reductions();
  return is_stopped_ ? std::nullopt : std::optional(loss);
}

std::optional<at::Tensor> StageLoop::evaluate(Pass* pass) {
  const c10::NoGradGuard without_gradients;
  const at::Tensor x = forward(pass, Phase::evaluating, nullptr);
  at::Tensor loss;
  visit(stages_.size() - 1, std::nullopt, Phase::evaluating, [&] {
    if (pass != nullptr) loss = pass->loss(x, std::nullopt);
  });
  return is_stopped_ ? std::nullopt : std::optional(loss);
}

void StageLoop::visit(size_t stage, std::optional<size_t> next, Phase phase,
                      const std::function<void()>& compute) {
  heartbeat_.enter(phase, step_);
  if (is_stopped_) return;
  is_stopped_ = should_stop_ && should_stop_();
  if (is_stopped_) {
    for (const auto& of_stage : weights_of_) {
      for (ShardedWeights* weights : of_stage) weights->release();
    }
    return;
  }
  const Span span({"stage", {{{"index", static_cast<int64_t>(stage)}}}});
  static const std::vector<ShardedWeights*> none;
  const std::vector<ShardedWeights*>& upcoming = next ? weights_of_[*next] : none;
  for (ShardedWeights* weights : weights_of_[stage]) weights->gather();
  for (ShardedWeights* weights : upcoming) weights->prefetch();
  compute();
  for (ShardedWeights* weights : upcoming) weights->send_from_host();
  for (ShardedWeights* weights : weights_of_[stage]) {
    if (std::ranges::find(upcoming, weights) == upcoming.end()) weights->release();
  }
}

at::Tensor StageLoop::forward(Pass* pass, Phase phase, std::vector<Activation>* kept) {
  const Span span(Activity::forward);
  is_stopped_ = false;
  const bool keeps_graphs = kept != nullptr && !recompute_;
  const c10::AutoGradMode mode(keeps_graphs);
  at::Tensor x;
  for (size_t stage = 0; stage + 1 < stages_.size(); ++stage) {
    visit(stage, stage + 1, phase, [&] {
      if (pass == nullptr) return;
      const at::Tensor input = kept != nullptr ? as_leaf(x) : x;
      x = pass->forward(stage, input);
      if (kept != nullptr) (*kept)[stage] = {input, keeps_graphs ? x : at::Tensor()};
    });
  }
  return x;
}

void StageLoop::backward(size_t stage, Pass& pass, Activation& activation, const at::Tensor& grad) {
  if (!grad.defined()) return;
  if (recompute_) activation.output = pass.forward(stage, activation.input);
  if (activation.output.requires_grad()) activation.output.backward(grad);
}

// Reductions advance by one collective for each stage, which bounds how many are in flight and
// keeps their order the same on every rank, however soon each completes.
void StageLoop::reduce_finished_units(size_t stage, bool is_last_micro_batch) {
  continue_reductions();
  for (const size_t index : stages_[stage]) {
    Unit& unit = units_[index];
    if (first_stage_of_[index] == stage && unit.begin_reduce(is_last_micro_batch)) {
      reducing_.push_back(&unit);
    }
  }
}

void StageLoop::continue_reductions() {
  std::vector<Unit*> unfinished;
  for (Unit* unit : reducing_) {
    if (!unit->continue_reduce()) unfinished.push_back(unit);
  }
  reducing_ = std::move(unfinished);
}

}  // namespace xlaunch
