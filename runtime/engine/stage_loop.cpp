#include "runtime/engine/stage_loop.h"

#include <c10/core/AutogradState.h>

#include <algorithm>
#include <utility>

#include "env/base/error.h"
#include "env/worker/span.h"

namespace xlaunch {

namespace {

// Cuts the graph at a stage's boundary.
at::Tensor as_leaf(const at::Tensor& x) {
  return x.defined() ? x.detach().requires_grad_(x.is_floating_point()) : x;
}

// Sets this thread's autograd modes for a walk, and restores them after it.
class WalkModes {
 public:
  explicit WalkModes(bool records_graphs) {
    c10::AutogradState::get_tls_state().set_grad_mode(records_graphs);
    // Autograd would hand each stage to a thread of the device's, and wait for it.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  }
  WalkModes(const WalkModes&) = delete;
  WalkModes& operator=(const WalkModes&) = delete;
  ~WalkModes() { c10::AutogradState::set_tls_state(before_); }

 private:
  c10::AutogradState before_ = c10::AutogradState::get_tls_state();
};

}  // namespace

StageLoop::StageLoop(const ModelShape& model, Mesh& mesh, const ShardPolicy& policy,
                     c10::Device device, Heartbeat& heartbeat, std::function<bool()> should_stop)
    : stages_(model.stages),
      weights_of_(stages_.size()),
      first_stage_of_(model.units.size()),
      has_transient_weights_(policy.transient_weights),
      parks_inputs_(policy.offload_activations),
      heartbeat_(heartbeat),
      should_stop_(std::move(should_stop)),
      link_(device) {
  // The embedding's stage goes with the first layer's.
  const int64_t recomputed = policy.recomputed_of(std::ssize(stages_));
  if (recomputed > 0) first_kept_stage_ = recomputed + 1;
  Group& group = mesh.group(Axis::tensor);
  parameters_.axis = {group.rank(), group.size(),
                      [&group](const at::Tensor& tensor) { group.all_reduce(tensor).wait(); }};
  Group& experts = mesh.expert_group();
  parameters_.expert_axis = {
      experts.rank(), experts.size(),
      [&experts](const at::Tensor& buffer) { experts.all_gather(buffer).wait(); },
      [&experts](const auto&... parcels) { experts.all_to_all(parcels...).wait(); }};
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
  parameters_.tile_tokens = policy.tile_tokens_on(/*is_gpu=*/!device.is_cpu());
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
  ++update_;
  has_whole_gradients_ = false;
  for (Unit& unit : units_) unit.reset_gradients();
}

std::optional<Tape> StageLoop::forward(std::unique_ptr<Pass> pass, Need need) {
  const bool goes_back = need == Need::gradients || need == Need::both;
  if (goes_back && has_whole_gradients_) {
    fail("forward() came after the update's last micro-batch; call step() first");
  }
  const Phase phase = need == Need::scores ? Phase::evaluating : Phase::forward;
  const WalkModes modes(/*records_graphs=*/false);
  const Span span(Activity::forward);
  const size_t last = stages_.size() - 1;
  is_stopped_ = false;

  Tape tape(std::move(pass), update_, first_kept_stage_, link_);
  at::Tensor x;
  for (size_t stage = 0; stage < last; ++stage) {
    const bool ends = need == Need::sums && stage + 1 == last;
    visit(stage, ends ? std::nullopt : std::optional(stage + 1), phase, [&] {
      const bool is_reached = goes_back && stage >= first_trained_stage_;
      const bool keeps_graph = is_reached && stage >= first_kept_stage_;
      const WalkModes recording(keeps_graph);
      const at::Tensor input = is_reached ? as_leaf(x) : x;
      const bool parks =
          parks_inputs_ && is_reached && !keeps_graph && x.defined() && x.numel() > 0;
      const auto ready = parks ? std::optional(link_.mark()) : std::nullopt;
      x = tape.pass_->forward(stage, input);
      if (!goes_back) return;
      if (parks) tape.parked_->park(stage, input, *ready);
      tape.activations_.push_back(
          {is_reached && !parks ? input : at::Tensor(), keeps_graph ? x : at::Tensor()});
    });
  }
  if (goes_back) tape.activations_.push_back({as_leaf(x)});
  if (need == Need::scores || need == Need::both) {
    visit(last, std::nullopt, phase, [&] { tape.scores_ = tape.pass_->score(x, {}); });
  }
  if (is_stopped_) return std::nullopt;
  return tape;
}

std::optional<at::Tensor> StageLoop::backward(Tape tape, const at::Tensor& weights,
                                              bool is_last_micro_batch) {
  if (tape.activations_.empty()) fail("backward() got a tape that was made for scores alone");
  if (tape.update_ != update_ || has_whole_gradients_) {
    fail("backward() got a tape of an update whose last micro-batch has gone back already");
  }
  const WalkModes modes(/*records_graphs=*/true);
  const Span span(Activity::backward);
  const size_t last = stages_.size() - 1;
  is_stopped_ = false;

  Pass& pass = *tape.pass_;
  at::Tensor scores;
  at::Tensor grad;
  for (size_t stage = last + 1; stage-- > first_trained_stage_;) {
    const auto next = stage > first_trained_stage_ ? std::optional(stage - 1) : std::nullopt;
    visit(stage, next, Phase::backward, [&] {
      for (const size_t unit : stages_[stage]) units_[unit].open_gradients();
      auto [input, output] = std::move(tape.activations_[stage]);
      if (!input.defined()) input = as_leaf(tape.parked_->take(stage));
      if (next) tape.parked_->reserve(*next);
      if (stage == last) {
        scores = pass.score(input, weights);
      } else if (grad.defined()) {
        if (stage < tape.first_kept_stage_) output = pass.recompute(stage, input);
        if (output.requires_grad()) output.backward(grad);
      }
      pass.after_backward(stage);
      if (next) tape.parked_->send(*next);
      grad = input.defined() ? input.grad() : at::Tensor();
    });
    if (!is_stopped_) reduce_finished_units(stage, is_last_micro_batch);
  }
  reductions_.finish();
  if (is_stopped_) return std::nullopt;
  has_whole_gradients_ = is_last_micro_batch;
  return scores;
}

void StageLoop::hold_weights() {
  for (const auto& of_stage : weights_of_) {
    heartbeat_.enter(Phase::evaluating, step_);
    for (ShardedWeights* weights : of_stage) weights->gather();
  }
  holds_weights_ = true;
}

void StageLoop::release_weights() {
  holds_weights_ = false;
  for (const auto& of_stage : weights_of_) {
    for (ShardedWeights* weights : of_stage) weights->release();
  }
}

void StageLoop::drop_applied_gradients() {
  if (!has_whole_gradients_) return;
  for (Unit& unit : units_) unit.reset_gradients();
}

std::function<bool()> StageLoop::exchange_should_stop(std::function<bool()> should_stop) {
  return std::exchange(should_stop_, std::move(should_stop));
}

void StageLoop::visit(size_t stage, std::optional<size_t> next, Phase phase,
                      const std::function<void()>& compute) {
  heartbeat_.enter(phase, step_);
  if (is_stopped_) return;
  is_stopped_ = should_stop_ && should_stop_();
  if (is_stopped_) return release_weights();
  const Span span({"stage", {{{"index", static_cast<int64_t>(stage)}}}});
  static const std::vector<ShardedWeights*> none;
  const std::vector<ShardedWeights*>& upcoming = next ? weights_of_[*next] : none;
  for (ShardedWeights* weights : weights_of_[stage]) weights->gather();
  for (ShardedWeights* weights : upcoming) weights->prefetch();
  compute();
  for (ShardedWeights* weights : upcoming) weights->send_from_host();
  if (holds_weights_) return;
  for (ShardedWeights* weights : weights_of_[stage]) {
    if (std::ranges::find(upcoming, weights) == upcoming.end()) weights->release();
  }
}

void StageLoop::reduce_finished_units(size_t stage, bool is_last_micro_batch) {
  reductions_.advance();
  for (const size_t index : stages_[stage]) {
    if (first_stage_of_[index] == stage) reductions_.begin(units_[index], is_last_micro_batch);
  }
}

}  // namespace xlaunch
