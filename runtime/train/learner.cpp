#include "runtime/train/learner.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "env/span.h"
#include "runtime/kernels/optimizer.h"
#include "runtime/parallel/streams.h"
#include "runtime/train/arithmetic.h"
#include "runtime/train/mesh_groups.h"

namespace xlaunch {

namespace {

// One bad batch is skipped; this many in a row mean that the weights or the settings are at fault.
constexpr int64_t most_bad_updates = 5;

}  // namespace

Learner::Learner(Agent::Core& agent, const ModelShape& model, const Layout& layout,
                 const JobSpec& job)
    : agent_(agent),
      mesh_(make_mesh(agent, layout.mesh)),
      compute_(layout.policy.compute),
      tensors_(model.tensors()),
      max_grad_norm_(job.optimizer.max_grad_norm),
      rounding_(RandomKey(job.seed).fold("rounding")),
      stop_vote_(agent.control()),
      loop_(model, mesh_, layout.policy, agent.device(), agent.heartbeat(),
            [this] { return stop_vote_.says_stop(agent_.own_stop_signal() != 0); }),
      loss_scale_(job.loss_scale, compute_),
      saver_(agent.make_background_group(), agent.heartbeat(), agent.env().local_world_size) {
  prepare_arithmetic(agent.device(), compute_, job.tf32, agent.env().rank);
  for (const Unit& unit : loop_.units()) {
    agent_.heartbeat().enter(Phase::loading, 0);
    optimizers_.emplace_back(job.optimizer, unit.master(), unit.slices());
  }
}

void Learner::load_weights(const std::function<void(const Slice&, const at::Tensor&)>& read) {
  saver_.release_slices();
  for (Unit& unit : loop_.units()) {
    unit.change_master([&](const at::Tensor& mirror) {
      for (const PlacedSlice& placed : unit.slices()) {
        agent_.heartbeat().enter(Phase::loading, step_);
        read(placed.slice, values_of(placed, unit.master()));
      }
      if (mirror.defined()) mirror.copy_(unit.master());
    });
  }
}

void Learner::load_weights(const SliceReader& reader) {
  load_weights([&](const Slice& slice, const at::Tensor& values) { reader.read(slice, values); });
}

std::optional<Update> Learner::update(const Work& work, double learning_rate) {
  if (work.loss_terms == 0) {
    ++step_;
    return Update{.loss = std::numeric_limits<double>::quiet_NaN()};
  }
  const auto terms = static_cast<double>(work.loss_terms);
  const auto grad_scale = static_cast<float>(loss_scale_.value() / terms);
  loop_.begin_update(step_ + 1);
  const auto own_loss = run(
      work, [&](Pass* pass, bool is_last) { return loop_.accumulate(pass, grad_scale, is_last); });
  if (!own_loss) return std::nullopt;

  // Every rank gets the same two numbers, and so skips or clips as all the others do.
  const auto sums = sum_over_ranks({*own_loss, own_squared_gradient()});
  Update update{.loss = sums[0] / terms, .grad_norm = std::sqrt(sums[1]) / loss_scale_.value()};
  update.applied = std::isfinite(update.loss) && std::isfinite(update.grad_norm);
  if (update.applied) apply(update.grad_norm, learning_rate);
  ++step_;
  judge(update);
  return update;
}

std::optional<double> Learner::evaluate(const Work& work) {
  const Span span(Activity::evaluation);
  const auto own_loss = run(work, [&](Pass* pass, bool) { return loop_.evaluate(pass); });
  if (!own_loss) return std::nullopt;
  return sum_over_ranks({*own_loss})[0] / static_cast<double>(work.loss_terms);
}

std::optional<at::Tensor> Learner::run(
    const Work& work, const std::function<std::optional<at::Tensor>(Pass*, bool)>& micro_batch) {
  at::Tensor loss = at::zeros({}, at::TensorOptions(at::kDouble).device(agent_.device()));
  for (int64_t i = 0; i < work.micro_batches; ++i) {
    const auto part = micro_batch(work.pass(i).get(), i + 1 == work.micro_batches);
    if (!part) return std::nullopt;
    if (part->defined() && mesh_.tensor.rank() == 0) loss.add_(part->reshape({}));
  }
  return loss;
}

// The one place in a step where the host waits for the device, and so for its collectives too.
std::vector<double> Learner::sum_over_ranks(std::vector<at::Tensor> scalars) {
  for (at::Tensor& scalar : scalars) scalar = scalar.to(at::kCPU, /*non_blocking=*/true);
  const bool needs_peers = agent_.env().world_size > 1;
  if (needs_peers) agent_.heartbeat().begin_wait();
  current_stream(agent_.device()).synchronize();
  if (needs_peers) agent_.heartbeat().end_wait();
  std::vector<double> own(scalars.size());
  std::ranges::transform(scalars, own.begin(), &at::Tensor::item<double>);
  return agent_.control().reduce_numbers(std::move(own), Reduction::sum);
}

at::Tensor Learner::own_squared_gradient() {
  const Span span({.name = "gradient norm", .activity = Activity::optimizer});
  at::Tensor sum = at::zeros({}, loop_.units().front().gradient().options().dtype(at::kDouble));
  if (mesh_.replicate.rank() != 0) return sum;
  for (const Unit& unit : loop_.units()) {
    for (const PlacedSlice& placed : unit.slices()) {
      if (placed.is_replicated && mesh_.tensor.rank() != 0) continue;
      kernels::add_sum_of_squares(sum, values_of(placed, unit.gradient()));
    }
  }
  return sum;
}

void Learner::apply(double grad_norm, double learning_rate) {
  const Span span(Activity::optimizer);
  const double clip = max_grad_norm_ > 0 ? std::min(1.0, max_grad_norm_ / (grad_norm + 1e-6)) : 1;
  ++applied_updates_;
  const UpdateStep step{applied_updates_, learning_rate,
                        static_cast<float>(clip / loss_scale_.value()),
                        rounding_.fold(applied_updates_)};
  {
    const Span stall(Activity::saving);
    saver_.release_slices();
  }
  for (size_t i = 0; i < optimizers_.size(); ++i) {
    agent_.heartbeat().enter(Phase::optimizer, step_ + 1);
    Unit& unit = loop_.units()[i];
    unit.change_master(
        [&](const at::Tensor& mirror) { optimizers_[i].update(unit.gradient(), mirror, step); });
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

bool Learner::require_health(const std::optional<Work>& sound) {
  if (is_healthy()) return true;
  const auto loss = sound ? evaluate(*sound) : std::numeric_limits<double>::quiet_NaN();
  if (!loss) return false;
  if (!std::isfinite(*loss)) fail_with_diagnosis("the loss or the gradient");
  bad_updates_ = 0;
  return true;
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
          ? fmt::format("fp16 overflows at a loss scale of {}, so use --mixed_precision bf16, or ",
                        loss_scale_.value())
          : "",
      remedy);
}

}  // namespace xlaunch
