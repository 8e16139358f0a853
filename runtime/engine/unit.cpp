#include "runtime/engine/unit.h"

#include <ATen/ops/zeros.h>

namespace xlaunch {

Unit::Unit(const std::vector<ParameterShape>& shapes, Mesh& mesh, const ShardPolicy& policy,
           HostLink& link, Parameters& parameters)
    : link_(link),
      tensor_rank_(mesh.index(Axis::tensor)),
      layout_(shapes, mesh.shape(), mesh.rank()),
      policy_(policy_for(layout_.sharding, /*is_frozen=*/false, mesh.shape(),
                         in_own_precision(shapes, policy))),
      slices_(layout_.slices_of_shard(mesh.index(layout_.sharding.sharded))),
      replicas_(mesh.group(layout_.sharding.replicated)),
      weights_(layout_.size, scalar_type(policy_.compute),
               policy_.master_is_weights() ? at::kFloat : scalar_type(policy_.compute),
               mesh.group(layout_.sharding.sharded), policy_, link),
      gradients_(layout_.size, at::kFloat, link.device()),
      own_gradients_(shards().own_part(gradients_.tensor())) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    const PlacedParameter& placed = layout_.parameters[i];
    const Shape shape = placed.padded_shape();
    const auto view = [&](const at::Tensor& flat) {
      return flat.narrow(0, placed.at, element_count(shape)).view(shape);
    };
    parameters.by_name[shapes[i].name] = {view(weights_.whole()), view(gradients_.tensor()),
                                          shapes[i].split, placed.first_index, placed.spare_rows};
  }
  weights_.release();
  if (policy_.transient_gradients) gradients_.release();

  const auto new_shard = [&] {
    return at::zeros(
        {layout_.shard_size},
        at::TensorOptions(at::kFloat).device(policy_.offload_optimizer ? at::kCPU : link.device()));
  };
  // Only the policy decides which tensors share memory. So offload makes its copies even when the
  // device is the CPU, where tests can check them.
  if (policy_.defers_shard_gradient()) {
    shard_gradient_ = deferred_.emplace(layout_.shard_size, at::kFloat, link.device()).tensor();
    deferred_->release();
  } else {
    shard_gradient_ = policy_.offload_optimizer ? new_shard() : own_gradients_;
  }
  master_ = policy_.master_is_weights() ? weights_.shard() : new_shard();
}

void Unit::reset_gradients() {
  gradients_are_open_ = false;
  has_earlier_sum_ = false;
  if (deferred_) deferred_->release();
}

// The sum over replicas is taken again, so only the first of them keeps what it gave.
void Unit::resume_gradients() {
  if (replicas_.rank() != 0) return reset_gradients();
  if (!shard_gradient_.is_same(own_gradients_)) return;
  const at::Tensor parts = gradients_.tensor().view({shards().size(), -1});
  parts.slice(0, 0, shards().rank()).zero_();
  parts.slice(0, shards().rank() + 1).zero_();
  gradients_are_open_ = true;
  has_earlier_sum_ = false;
}

void Unit::open_gradients() {
  if (gradients_are_open_) return;
  gradients_.acquire();
  gradients_.tensor().zero_();
  gradients_are_open_ = true;
}

bool Unit::begin_reduce(bool is_last_micro_batch) {
  if (!is_last_micro_batch && !policy_.transient_gradients) return false;
  // Replicas meet once an update, over the sum of all its micro-batches.
  replicas_are_next_ = is_last_micro_batch && replicas_.size() > 1;
  gradients_are_open_ = false;
  if (policy_.offload_optimizer) summed_ = link_.mark();
  begin_sum(shards(), gradients_.tensor(), GradientSum::Into::own_part);
  return true;
}

void Unit::begin_sum(Group& group, const at::Tensor& buffer, GradientSum::Into into) {
  sum_.emplace(group, buffer, into, policy_.narrows_gradients);
}

bool Unit::continue_reduce() {
  if (!sum_->is_in_last_round()) {
    sum_->advance();
    return false;
  }
  if (std::exchange(replicas_are_next_, false)) {
    sum_->advance();
    if (std::exchange(has_earlier_sum_, false)) own_gradients_.add_(earlier_sum_on_device());
    begin_sum(replicas_, own_gradients_, GradientSum::Into::whole_buffer);
    return false;
  }
  keep_reduced();
  sum_.reset();
  return true;
}

at::Tensor Unit::earlier_sum_on_device() {
  if (!policy_.offload_optimizer) return shard_gradient_;
  at::Tensor sum = own_gradients_.new_empty(own_gradients_.sizes());
  link_.await(link_.upload(sum, shard_gradient_, link_.mark()));
  return sum;
}

void Unit::keep_reduced() {
  if (summed_) {
    // Only the link waits for the reduction, so that the next stage's work goes on.
    link_.download(shard_gradient_, own_gradients_, has_earlier_sum_, *summed_,
                   [this] { sum_->advance(); });
  } else {
    sum_->advance();
    if (deferred_) deferred_->acquire();
    if (has_earlier_sum_) {
      shard_gradient_.add_(own_gradients_);
    } else if (!shard_gradient_.is_same(own_gradients_)) {
      shard_gradient_.copy_(own_gradients_);
    }
  }
  has_earlier_sum_ = true;
  if (policy_.transient_gradients) gradients_.release();
}

at::Tensor Unit::gather_master() const {
  at::Tensor whole = own_gradients_.new_empty({layout_.size});
  shards().own_part(whole).copy_(master_);
  shards().all_gather(whole).wait();
  return whole;
}

void Unit::change_master(const std::function<void(const at::Tensor& mirror)>& change) {
  if (policy_.master_is_weights()) {
    change({});
  } else if (policy_.offload_optimizer == policy_.offload_param) {
    change(weights_.shard());
  } else {
    // Converted beside the master, so that only the narrow copy crosses between host and device.
    const at::Tensor staged =
        master_.new_zeros(master_.sizes(), master_.options().dtype(weights_.shard().dtype()));
    change(staged);
    if (policy_.offload_optimizer) {
      link_.await(link_.upload(weights_.shard(), staged, link_.mark()));
    } else {
      link_.download(weights_.shard(), staged, /*adds=*/false, link_.mark());
    }
  }
  weights_.mark_changed();
}

void Reductions::begin(Unit& unit, bool is_last_micro_batch) {
  if (unit.begin_reduce(is_last_micro_batch)) units_.push_back(&unit);
}

void Reductions::advance() {
  std::vector<Unit*> unfinished;
  for (Unit* unit : units_) {
    if (!unit->continue_reduce()) unfinished.push_back(unit);
  }
  units_ = std::move(unfinished);
}

void Reductions::finish() {
  while (!units_.empty()) advance();
}

FrozenUnit::FrozenUnit(const std::vector<ParameterShape>& shapes, Mesh& mesh,
                       const ShardPolicy& policy, HostLink& link, Parameters& parameters)
    : layout_(shapes, mesh.shape(), mesh.rank(), policy.compute),
      weights_(layout_.bytes, at::kByte, at::kByte, mesh.group(layout_.sharding.sharded),
               policy_for(layout_.sharding, /*is_frozen=*/true, mesh.shape(), policy), link) {
  const auto rows_of = [&](const FrozenBlock& block) {
    const at::Tensor memory = weights_.whole().narrow(0, block.at, block.bytes);
    const int64_t rows = block.slice.count / block.format.columns;
    return block.format.kind == Quantization::none
               ? memory.view(scalar_type(policy.compute)).view({rows, block.format.columns})
               : memory.view({rows, block.format.bytes()});
  };
  auto block = layout_.blocks.begin();
  for (size_t i = 0; i < shapes.size(); ++i) {
    std::vector<at::Tensor> mixed_parts;
    for (size_t part = 0; part < shapes[i].tensors.size(); ++part, ++block) {
      if (!shapes[i].plain_parts.empty()) mixed_parts.push_back(rows_of(*block));
    }
    const auto& [placed, format, bytes, part_rows] = layout_.parameters[i];
    const at::Tensor memory = weights_.whole().narrow(0, placed.at, bytes);
    Shape packed = placed.shape;
    packed.back() = format.bytes();
    parameters.by_name[shapes[i].name] = {
        .value = !mixed_parts.empty() ? memory
                 : format.kind == Quantization::none
                     ? memory.view(scalar_type(policy.compute)).view(placed.padded_shape())
                     : memory.view(packed),
        .split = shapes[i].split,
        .first_index = placed.first_index,
        .spare_rows = placed.spare_rows,
        .format = format,
        .part_rows = part_rows,
        .mixed_parts = mixed_parts};
  }
  weights_.release();
}

}  // namespace xlaunch
