#include "runtime/learner/learner.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "env/base/error.h"
#include "env/machine/cuda.h"
#include "env/worker/span.h"
#include "runtime/gpu/gpu.h"
#include "runtime/kernels/optimizer.h"
#include "runtime/kernels/table.h"
#include "runtime/kernels/transfer.h"
#include "runtime/learner/arithmetic.h"

namespace xlaunch {

namespace {

// One bad batch is skipped; this many in a row mean that the weights or the settings are at fault.
constexpr int64_t most_bad_updates = 5;

std::vector<Optimizer::Buffers> buffers_of(const std::deque<Unit>& units) {
  std::vector<Optimizer::Buffers> buffers;
  buffers.reserve(units.size());
  for (const Unit& unit : units) buffers.push_back({unit.master(), unit.gradient()});
  return buffers;
}

}  // namespace

Learner::Learner(Agent::Core& agent, const ModelShape& model, const Layout& layout,
                 const JobSpec& job)
    : agent_(agent),
      mesh_(agent.make_mesh(layout.mesh)),
      compute_(layout.policy.compute),
      offloads_(layout.policy.offload_optimizer || layout.policy.offload_param),
      offloads_optimizer_(layout.policy.offload_optimizer),
      tensors_(model.tensors()),
      max_grad_norm_(job.optimizer.max_grad_norm),
      rounding_(RandomKey(job.seed).fold("rounding")),
      stop_vote_(agent.control()),
      loop_(model, mesh_, layout.policy, agent.device(), agent.heartbeat(),
            [this] { return should_stop(); }),
      optimizer_(job.optimizer, model, mesh_, agent.device(), compute_, buffers_of(loop_.units()),
                 [this] { agent_.heartbeat().enter(Phase::loading, 0); }),
      loss_scale_(job.loss_scale, compute_),
      saver_(agent.make_background_group(), agent.heartbeat(), agent.env().local_world_size) {
  prepare_arithmetic(agent.device(), compute_, job, agent.env().rank);
}

void Learner::reclaim_state() {
  if (wait_for_borrower_) wait_for_borrower_();
  saver_.release_slices();
}

void Learner::load_unit(Unit& unit,
                        const std::function<void(const Slice&, const at::Tensor&)>& read) {
  reclaim_state();
  unit.change_master([&](const at::Tensor& mirror) {
    for (const PlacedSlice& placed : unit.slices()) {
      agent_.heartbeat().enter(Phase::loading, step_);
      read(placed.slice, values_of(placed, unit.master()));
    }
    if (mirror.defined()) mirror.copy_(unit.master());
  });
}

void Learner::load_weights(const std::function<void(const Slice&, const at::Tensor&)>& read) {
  for (Unit& unit : loop_.units()) load_unit(unit, read);
}

void Learner::load_weights(const SliceReader& reader) {
  load_weights([&](const Slice& slice, const at::Tensor& values) { reader.read(slice, values); });
}

std::optional<Tape> Learner::forward(std::unique_ptr<Pass> pass, Need need) {
  if (need != Need::scores && !std::exchange(is_updating_, true)) loop_.begin_update(step_ + 1);
  std::optional<Tape> tape = loop_.forward(std::move(pass), need);
  if (!tape) is_updating_ = false;
  return tape;
}

std::optional<at::Tensor> Learner::backward(Tape tape, const at::Tensor& weights,
                                            bool is_last_micro_batch) {
  if (!is_updating_) fail("backward() came outside an update; call forward() for gradients first");
  const at::Tensor scaled = weights.to(at::kDouble).mul(loss_scale_.value()).to(at::kFloat);
  auto scores = loop_.backward(std::move(tape), scaled, is_last_micro_batch);
  if (!scores) is_updating_ = false;
  return scores;
}

// Through the groups that sum_over_ranks() uses, so that no further communicator takes memory.
void Learner::sum_over_data(const at::Tensor& own) {
  for (const Axes axes : {Axes{Axis::tensor, Axis::replicate}.others(), Axes(Axis::replicate)}) {
    mesh_.group(axes).all_reduce(own).wait();
  }
}

Update Learner::step(double learning_rate, const at::Tensor& own_loss) {
  if (!std::exchange(is_updating_, false)) {
    ++step_;
    return {.loss = std::numeric_limits<double>::quiet_NaN()};
  }
  if (!loop_.has_whole_gradients()) {
    fail("step() came before the backward() that is marked as the last micro-batch's");
  }
  // The device clips or skips by itself, so the host queues the optimizer before it reads the sums.
  // That is its one wait in an update, and it can then queue the next while the optimizer runs.
  // Offloaded state passes through the host, which must therefore know first, as it must for Muon.
  const bool queues_first = !offloads_ && optimizer_.skips_by_itself();
  const at::Tensor sums = sum_over_ranks(own_loss);
  const at::Tensor on_host = sums.to(at::kCPU, /*non_blocking=*/true);
  const c10::Event arrived = loop_.link().mark();
  if (queues_first) apply(sums, learning_rate);
  arrived.synchronize();

  const double* read = on_host.const_data_ptr<double>();
  Update update{.loss = read[0], .grad_norm = std::sqrt(read[1]) / loss_scale_.value()};
  update.applied = std::isfinite(read[0]) && std::isfinite(read[1]);
  if (update.applied && !queues_first) apply(offloads_optimizer_ ? on_host : sums, learning_rate);
  if (update.applied) ++applied_updates_;
  ++step_;
  judge(update);
  return update;
}

at::Tensor Learner::own_squared_gradient() {
  const Span span({.name = "gradient norm", .activity = Activity::optimizer});
  at::Tensor sum = at::zeros({}, loop_.units().front().gradient().options().dtype(at::kDouble));
  for (const Unit& unit : loop_.units()) {
    if (unit.replicas().rank() != 0) continue;
    std::vector<kernels::Stretch> counted;
    for (const PlacedSlice& placed : unit.slices()) {
      if (unit.counts(placed)) counted.push_back({placed.at, placed.slice.count});
    }
    kernels::add_sum_of_squares(sum, unit.gradient(), counted);
  }
  return sum;
}

// Ranks that hold the same weights must get the same bits. Two groups may add in different orders,
// so the tensor axis follows the axes that cross it. The replicas, last, add only zeros to the
// norm, unless they hold different experts; they then add in one group with the tensor axis.
at::Tensor Learner::sum_over_ranks(const at::Tensor& own_loss) {
  at::Tensor squares = own_squared_gradient();
  if (offloads_optimizer_) squares = kernels::send(squares, agent_.device());
  at::Tensor sums = at::stack({own_loss, squares});
  constexpr Axes replicas = Axis::replicate;
  constexpr Axes holders{Axis::tensor, Axis::replicate};
  const Axes second =
      mesh_.shape().size(replicas.within(Axis::expert)) > 1 ? holders : Axes(Axis::tensor);
  for (const Axes axes : {holders.others(), second, holders.without(second)}) {
    mesh_.group(axes).all_reduce(sums).wait();
  }
  return sums;
}

at::Tensor Learner::grad_scale_from(const at::Tensor& sums) const {
  const double unscale = 1 / loss_scale_.value();
  // 0, or NaN if either sum is not finite.
  const at::Tensor poison = sums.mul(0).sum();
  if (max_grad_norm_ <= 0) return poison.add_(unscale).to(at::kFloat);
  const at::Tensor norm = sums[1].sqrt().mul_(unscale).add_(1e-6);
  const at::Tensor clip = norm.reciprocal_().mul_(max_grad_norm_).clamp_max_(1);
  return poison.add_(clip, unscale).to(at::kFloat);
}

void Learner::apply(const at::Tensor& sums, double learning_rate) {
  const Span span(Activity::optimizer);
  const int64_t number = applied_updates_ + 1;
  const UpdateStep step{number, learning_rate, grad_scale_from(sums), rounding_.fold(number)};
  {
    const Span stall(Activity::saving);
    reclaim_state();
  }
  const auto beat = [this] { agent_.heartbeat().enter(Phase::optimizer, step_ + 1); };
  beat();
  optimizer_.begin_update(step, beat);
  for (size_t i = 0; i < loop_.units().size(); ++i) {
    beat();
    loop_.units()[i].change_master(
        [&](const at::Tensor& mirror) { optimizer_.update(i, mirror, step); });
  }
}

void Learner::judge(const Update& update) {
  // An overflow of the scaled gradient alone is how a dynamic scale finds its level.
  const bool is_ordinary = update.applied || (std::isfinite(update.loss) && loss_scale_.can_fall());
  loss_scale_.record(!update.applied);
  bad_updates_ = is_ordinary ? 0 : bad_updates_ + 1;
  if (bad_updates_ >= most_bad_updates) {
    fail_with_diagnosis(std::isfinite(update.loss) ? "the gradient" : "the loss");
  }
}

void Learner::require_health(std::optional<double> retried_loss) {
  if (is_healthy()) return;
  if (!retried_loss || !std::isfinite(*retried_loss)) {
    fail_with_diagnosis("the loss or the gradient");
  }
  bad_updates_ = 0;
}

// A restart would only repeat the same steps, so this is a refusal.
void Learner::fail_with_diagnosis(std::string_view symptom) {
  saver_.finish();
  const auto find_ruined = [&]() -> std::string {
    for (const Unit& unit : loop_.units()) {
      for (const PlacedSlice& placed : unit.slices()) {
        if (!values_of(placed, unit.master())
                 .to(scalar_type(compute_))
                 .isfinite()
                 .all()
                 .item<bool>()) {
          return placed.slice.name;
        }
      }
    }
    return "";
  };
  const std::string ruined = std::ranges::max(agent_.control().together(find_ruined));
  const char* remedy = applied_updates_ == 0
                           ? "check the model's weights"
                           : "lower the learning rate, and resume from an earlier checkpoint";
  refuse(
      "{} has not been finite since step {}{}; those updates were skipped; {}{}", symptom,
      step_ - bad_updates_ + 1,
      ruined.empty() ? "" : fmt::format(", and {} is not finite in {}", ruined, name_of(compute_)),
      compute_ == DType::fp16
          ? fmt::format("fp16 overflows at a loss scale of {}, so use --mixed_precision bf16 (no, "
                        "on a GPU without that), or ",
                        loss_scale_.value())
          : "",
      remedy);
}

}  // namespace xlaunch
