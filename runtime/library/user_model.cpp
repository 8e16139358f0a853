#include "runtime/library/user_model.h"

#include <ATen/Context.h>

#include <algorithm>
#include <map>
#include <set>

namespace xlaunch {

class UserModel::UserPass final : public Pass {
 public:
  UserPass(const UserModel& model, const MicroBatch& batch, std::optional<RandomKey> dropout)
      : model_(model), batch_(batch), dropout_(dropout) {}

  at::Tensor forward(size_t stage, const at::Tensor& x) override {
    if (dropout_) {
      at::Generator generator = at::globalContext().defaultGenerator(model_.compute_.device());
      generator.set_current_seed(dropout_->bits(stage));
    }
    // A copy, so that a stage may work in place and still be recomputed.
    return model_.stages_[stage].forward((stage == 0 ? input() : x).clone());
  }

  // The one score is the user's summed loss.
  at::Tensor score(const at::Tensor& x, const at::Tensor& weights) override {
    const at::Tensor loss = batch_.loss(forward(model_.stages_.size() - 1, x).to(at::kFloat));
    if (loss.numel() != 1) {
      refuse("MicroBatch::loss returned {} values; return their sum", loss.numel());
    }
    if (weights.defined()) loss.reshape({}).mul(weights).backward();
    return loss.detach().reshape({});
  }

  void after_backward(size_t stage) override {
    for (const size_t index : model_.leaves_of_stage_[stage]) {
      const Leaf& leaf = model_.leaves_[index];
      if (leaf.tensor.grad().defined()) {
        leaf.grad.add_(std::exchange(leaf.tensor.mutable_grad(), {}));
      }
    }
  }

 private:
  at::Tensor input() const {
    const at::Tensor& input = batch_.input;
    return input.is_floating_point() ? input.to(model_.compute_)
                                     : input.to(model_.compute_.device());
  }

  const UserModel& model_;
  const MicroBatch& batch_;
  std::optional<RandomKey> dropout_;
};

UserModel::UserModel(std::vector<Stage> stages)
    : stages_(std::move(stages)), leaves_of_stage_(stages_.size()) {
  collect_leaves();
  // Tensors that the same stages use make one unit.
  std::map<std::vector<size_t>, size_t> unit_of;
  shape_.stages.resize(stages_.size());
  for (const Leaf& leaf : leaves_) {
    const auto [unit, is_new] = unit_of.emplace(leaf.stages, shape_.units.size());
    if (is_new) {
      shape_.units.emplace_back();
      for (const size_t stage : leaf.stages) shape_.stages[stage].push_back(unit->second);
    }
    shape_.units[unit->second].push_back(
        {leaf.name, {{leaf.name, leaf.tensor.sizes().vec()}}, Split::none, leaf.tensor.dim() > 1});
  }
}

void UserModel::collect_leaves() {
  std::map<const void*, size_t> leaf_of;
  std::set<std::string> names;
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    if (!stages_[stage].forward) refuse("stage {} has no forward function; give it one", stage);
    for (const auto& [name, tensor] : stages_[stage].parameters) {
      if (!tensor.defined() || tensor.numel() == 0 || !tensor.is_leaf() ||
          !tensor.requires_grad()) {
        refuse(
            "parameter {:?} is empty, or is not a leaf that requires a gradient; leave it out of "
            "stage {}",
            name, stage);
      }
      const auto [found, is_new] = leaf_of.emplace(tensor.unsafeGetTensorImpl(), leaves_.size());
      if (is_new && !names.insert(name).second) {
        refuse("two parameters are called {:?}; prefix each with its stage's name", name);
      }
      if (is_new) leaves_.push_back({name, tensor});
      std::vector<size_t>& users = leaves_[found->second].stages;
      if (!users.empty() && users.back() == stage) continue;
      users.push_back(stage);
      leaves_of_stage_[stage].push_back(found->second);
    }
  }
  if (leaves_.empty()) {
    refuse("the stages have no parameters; list those to be trained in Stage::parameters");
  }
}

void UserModel::bind(Learner& learner, Agent::Core& agent, DType compute) {
  compute_ = at::TensorOptions(scalar_type(compute)).device(agent.device());
  std::map<std::string, at::Tensor> initial;
  for (const Leaf& leaf : leaves_) {
    const at::Tensor values =
        leaf.tensor.detach().to(compute_.dtype(at::kFloat)).contiguous().view(-1);
    if (agent.env().rank != 0) values.zero_();
    agent.world().all_reduce(values).wait();
    initial[leaf.name] = values;
  }
  learner.load_weights([&](const Slice& slice, const at::Tensor& values) {
    values.copy_(initial.at(slice.name).narrow(0, slice.first, slice.count));
  });
  for (Leaf& leaf : leaves_) {
    const Parameter& parameter = learner.parameters().by_name.at(leaf.name);
    // The tensor keeps its own version counter, so refilling the buffer does not upset autograd.
    leaf.tensor.set_data(parameter.value);
    leaf.tensor.mutable_grad().reset();
    leaf.grad = parameter.grad;
  }
}

std::unique_ptr<Pass> UserModel::pass(const MicroBatch& batch,
                                      std::optional<RandomKey> dropout) const {
  return std::make_unique<UserPass>(*this, batch, dropout);
}

}  // namespace xlaunch
