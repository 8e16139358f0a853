#include "runtime/train/learner.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "env/worker/span.h"
#include "runtime/kernels/optimizer.h"
#include "runtime/kernels/transfer.h"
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
      offloads_(layout.policy.offload_optimizer || layout.policy.offload_param),
      offloads_optimizer_(layout.policy.offload_optimizer),
      tensors_(model.tensors()),
      max_grad_norm_(job.optimizer.max_grad_norm),
      rounding_(RandomKey(job.seed).fold("rounding")),
      stop_vote_(agent.control()),
      loop_(model, mesh_, layout.policy, agent.device(), agent.heartbeat(),
            [this] { return stop_vote_.says_stop(agent_.own_stop_signal() != 0); }),
      loss_scale_(job.loss_scale, compute_),
      saver_(agent.make_background_group(), agent.heartbeat(), agent.env().local_world_size) {
  prepare_arithmetic(agent.device(), compute_, job, agent.env().rank);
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

  // The device clips or skips by itself, so the host queues the optimizer before it reads the sums.
  // That is its one wait in an update, and it can then queue the next while the optimizer runs.
  // Offloaded state passes through the host, which must therefore know first.
  const at::Tensor sums = sum_over_ranks(*own_loss);
  const at::Tensor on_host = sums.to(at::kCPU, /*non_blocking=*/true);
  const c10::Event arrived = loop_.link().mark();
  if (!offloads_) apply(sums, learning_rate);
  arrived.synchronize();

  const double* read = on_host.const_data_ptr<double>();
  Update update{.loss = read[0] / terms, .grad_norm = std::sqrt(read[1]) / loss_scale_.value()};
  update.applied = std::isfinite(read[0]) && std::isfinite(read[1]);
  if (update.applied && offloads_) apply(offloads_optimizer_ ? on_host : sums, learning_rate);
  if (update.applied) ++applied_updates_;
  ++step_;
  judge(update);
  return update;
}

std::optional<double> Learner::evaluate(const Work& work) {
  const Span span(Activity::evaluation);
  const auto own_loss = run(work, [&](Pass* pass, bool) { return loop_.evaluate(pass); });
  if (!own_loss) return std::nullopt;
  // Over the host's group, which gives every rank the same bits to compare with earlier losses.
  return agent_.control().reduce_numbers({own_loss->item<double>()}, Reduction::sum)[0] /
         static_cast<double>(work.loss_terms);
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

at::Tensor Learner::own_squared_gradient() {
  const Span span({.name = "gradient norm", .activity = Activity::optimizer});
  at::Tensor sum = at::zeros({}, loop_.units().front().gradient().options().dtype(at::kDouble));
  if (mesh_.replicate.rank() != 0) return sum;
  for (const Unit& unit : loop_.units()) {
    std::vector<kernels::Stretch> counted;
    for (const PlacedSlice& placed : unit.slices()) {
      if (placed.is_replicated && mesh_.tensor.rank() != 0) continue;
      counted.push_back({placed.at, placed.slice.count});
    }
    kernels::add_sum_of_squares(sum, unit.gradient(), counted);
  }
  return sum;
}

// Ranks that hold the same weights must get the same bits. Those of a tensor group do from their
// own sum, and the replicas' sum, which comes last, adds only zeros to the norm.
at::Tensor Learner::sum_over_ranks(const at::Tensor& own_loss) {
  at::Tensor squares = own_squared_gradient();
  if (offloads_optimizer_) squares = kernels::send(squares, agent_.device());
  at::Tensor sums = at::stack({own_loss, squares});
  for (Group* axis : {&mesh_.shard, &mesh_.tensor, &mesh_.replicate}) axis->all_reduce(sums).wait();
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
