#include "runtime/python/sharded_module.h"

#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <utility>

#include "env/base/error.h"
#include "runtime/learner/arithmetic.h"

namespace xlaunch {

ShardedModule::ShardedModule(ScriptPlan plan, const std::map<std::string, std::string>& groups)
    : plan_(std::move(plan)),
      mesh_(world_.make_mesh(plan_.layout.mesh, groups)),
      loop_(plan_.shape, mesh_, plan_.layout.policy, world_.device(), heartbeat_),
      weights_(plan_, loop_, world_),
      gradients_(weights_, loop_, mesh_, world_),
      walk_(plan_.module, weights_, gradients_) {
  if (plan_.module.native) {
    prepare_arithmetic(world_.device(), plan_.layout.policy.compute, plan_.job,
                       static_cast<int>(world_.rank()));
    native_.emplace(plan_, loop_, gradients_);
  }
}

// Waiting as long as a pass alone takes can at worst double its time.
bool ShardedModule::meets(bool is_firm) {
  return is_firm || world_.depot().meet(weights_.number(),
                                        std::clamp(lone_duration_, Seconds(0.005), Seconds(10)));
}

bool ShardedModule::agrees_on_native(bool may_be_native) {
  std::vector<int64_t> votes{may_be_native ? 0 : 1, weights_.loans().has_written() ? 1 : 0};
  if (mesh_.shape().tensor > 1) {
    votes.resize(2 + mesh_.shape().data_ranks());
    votes[2 + mesh_.index(data_axes)] = native_->digest();
  }
  votes = world_.most(votes);
  if (votes[0] != 0) return false;
  if (mesh_.shape().tensor > 1 && votes[2 + mesh_.index(data_axes)] != native_->digest()) {
    refuse(
        "the {} ranks that split each layer got different rows; give them the same batches, as a "
        "prepared data loader with one seed does, or leave out tp_size",
        mesh_.shape().tensor);
  }
  walk_.release_outer();
  if (votes[1] != 0) {
    weights_.adopt_loans();
    end_change();
  }
  return true;
}

bool ShardedModule::begin_forward(bool records, bool is_firm, bool is_alone, bool may_be_native) {
  if (is_going_back()) return false;
  weights_.loans().forget_unused();
  is_firm = records && (is_firm || weights_.is_split()) && !is_alone;
  const bool votes = records && native_;
  const bool is_together = !is_alone && (votes || walk_.gathers()) && meets(is_firm);
  if (votes && is_together && agrees_on_native(may_be_native)) return true;
  // No step comes to adopt what is written to a model that is only read, such as a running mean.
  if (is_together && loop_.units().empty() &&
      world_.most({weights_.loans().has_written() ? 1 : 0})[0] != 0) {
    begin_change(/*wishes=*/false);
    end_change();
  }

  forward_ = {records, is_together || !walk_.gathers(), is_firm};
  walk_.begin_forward(forward_->is_together ? 1 : 0);
  ++passes_;
  if (records) marks_.mark({passes_});
  return false;
}

void ShardedModule::enter(int64_t block) {
  if (!forward_) {
    walk_.begin_visit(block);
    return marks_.mark({passes_, block});
  }
  walk_.reach(block);
  // The node that stands for a checkpointed block is made just before the block is called.
  if (forward_->records) marks_.mark_since_last({passes_, block});
  if (forward_->is_firm && first_order_ && std::ranges::count(*first_order_, block) == 0) {
    first_order_->push_back(block);
  }
}

void ShardedModule::leave(int64_t block) {
  if (!forward_) {
    walk_.end_visit(block);
    return marks_.mark({passes_, reached_});
  }
  if (forward_->records) marks_.mark({passes_});
}

void ShardedModule::end_forward() {
  if (!forward_) return;
  const Forward pass = *std::exchange(forward_, {});
  if (pass.records) marks_.mark({});
  walk_.end();
  // The backward pass begins with those weights.
  if (!pass.records) walk_.release_outer();
  if (!pass.is_together) lone_duration_ = std::chrono::steady_clock::now() - pass.start;
  if (pass.is_firm && first_order_) adopt_first_order();
}

// A module may run its blocks in another order than it lists them, as with a vision tower.
void ShardedModule::adopt_first_order() {
  const std::vector<int64_t> seen = *std::exchange(first_order_, {});
  std::vector<int64_t> order = walk_.order();
  auto next = seen.begin();
  for (int64_t& block : order) {
    if (std::ranges::count(seen, block) > 0) block = *next++;
    if (world_.rank() != 0) block = 0;
  }
  if (!order.empty()) walk_.set_order(world_.most(order));
}

void ShardedModule::reach(int64_t block) {
  if (!is_going_back()) {
    // Autograd runs within the module's forward.
    if (forward_) walk_.reach(block);
    return;
  }
  if (std::exchange(reached_, block) == block) return;
  const c10::NoGradGuard plain;
  walk_.reach(block);
  // Under create_graph, the nodes that this one makes need the same weights.
  marks_.mark({passes_, block});
}

void ShardedModule::begin_backward(const std::vector<at::Tensor>& roots, bool accumulates,
                                   bool syncs) {
  if (autograd_depth_ == 0) syncs_ = syncs;
  std::vector<at::Tensor> parameters;
  parameters.reserve(weights_.size());
  for (int64_t tensor = 0; tensor < weights_.size(); ++tensor) {
    parameters.push_back(weights_.parameter(tensor));
  }
  const auto [passes, used] =
      marks_.follow(roots, parameters, [weak = weak_from_this()](int64_t block) {
        if (const auto module = weak.lock()) module->reach(block);
      });
  for (const int64_t tensor : used) {
    const std::string& name = plan_.module.tensors[tensor].name;
    if (accumulates && !weights_.is_trained(tensor) && parameters[tensor].requires_grad()) {
      refuse(
          "{} was frozen when its model was prepared, and now needs a gradient; prepare the model "
          "with it unfrozen, and freeze it afterwards",
          name);
    }
    if (accumulates && weights_.is_split()) {
      refuse(
          "{} gets a gradient from Python code, which tp_size and ep_size cannot split; train on "
          "the model's own loss, or use --strategy zero3 without them",
          name);
    }
  }
  ++autograd_depth_;
  if (is_going_back() || forward_ || (passes.empty() && used.empty())) return;

  const bool has_calls = native_ && native_->has_calls();
  const std::vector<int64_t> votes =
      world_.most({std::ssize(passes), walk_.has_outer() ? 0 : 1, has_calls ? 1 : 0});
  backward_depth_ = autograd_depth_;
  reduces_ = accumulates && !loop_.units().empty();
  reached_.reset();
  marks_.mark({++passes_});
  if (reduces_) gradients_.begin(syncs_ && votes[2] == 0);
  walk_.begin_backward(walk_.gathers() ? std::max<int64_t>(votes[0], 1) : 1, votes[1] == 0,
                       reduces_);
}

void ShardedModule::end_backward() {
  const bool has_walked = backward_depth_ == autograd_depth_--;
  if (has_walked) {
    backward_depth_ = 0;
    marks_.mark({});
    walk_.end();
    if (reduces_) gradients_.end();
  }
  if (autograd_depth_ > 0 || !native_) return;
  if (native_->weighed_calls() > 0 || (has_walked && reduces_)) run_native_calls();
  if (has_walked && reduces_ && syncs_) gradients_.complete();
}

void ShardedModule::run_native_calls() {
  const int64_t calls = native_->weighed_calls();
  const std::vector<int64_t> votes = world_.most({calls, -calls});
  if (votes[0] != -votes[1]) {
    refuse("one rank's loss comes from {} calls of the model and another's from {}; use the same",
           votes[0], -votes[1]);
  }
  walk_.release_outer();
  native_->backward(syncs_);
}

bool ShardedModule::begin_change(bool wishes) {
  walk_.release_outer();
  if (native_) native_->forget_all();
  // No rank is past this while another still reads the pieces.
  const bool is_wished = world_.most({wishes ? 1 : 0})[0] != 0;
  weights_.adopt_loans();
  return is_wished;
}

void ShardedModule::end_change() {
  weights_.refresh();
  // The depot reads the pieces on a stream of its own.
  if (const c10::Device device = world_.device(); !device.is_cpu()) {
    c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
  }
  world_.barrier();
}

}  // namespace xlaunch
