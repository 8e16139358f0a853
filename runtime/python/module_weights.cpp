#include "runtime/python/module_weights.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <limits>
#include <utility>

#include "runtime/python/paged_tensor.h"

namespace xlaunch {

namespace {

int64_t modules_so_far = 0;

// The same memory under a storage of its own. Those who save tensors take the ones that share a
// storage for tied, or write all of it for each.
at::Tensor with_own_storage(const at::Tensor& view) {
  return at::from_blob(
      view.data_ptr(), view.sizes(), view.strides(), [view](void*) {}, view.options());
}

at::Tensor as_bytes(const at::Tensor& tensor) {
  return tensor.reshape({-1}).contiguous().view(at::kByte);
}

}  // namespace

ModuleWeights::ModuleWeights(const ScriptPlan& plan, StageLoop& loop, ScriptWorld& world)
    : loop_(loop),
      world_(world),
      number_(++modules_so_far),
      is_split_(plan.layout.mesh.tensor > 1 || plan.layout.mesh.expert > 1),
      placements_(place_tensors(plan, world.rank())),
      bindings_(placements_.size()),
      tensors_of_unit_(loop.units().size() + loop.frozen_units().size()) {
  for (int64_t tensor = 0; tensor < size(); ++tensor) {
    is_buffer_.push_back(plan.module.tensors[tensor].is_buffer);
    if (!placement(tensor).is_placed) continue;
    tensors_of_unit_[placement(tensor).unit].push_back(tensor);
    shelve(0, tensor, piece(tensor));
  }
}

ModuleWeights::~ModuleWeights() {
  if (world_.is_own_process()) world_.depot().leave(number_);
}

ShardedWeights& ModuleWeights::weights_of(size_t unit) const {
  const size_t trained = loop_.units().size();
  return unit < trained ? loop_.units()[unit].weights()
                        : loop_.frozen_units()[unit - trained].weights();
}

bool ModuleWeights::is_resident(int64_t tensor) const {
  const size_t unit = placement(tensor).unit;
  if (is_split_ || weights_of(unit).is_transient()) return false;
  return !is_trained(tensor) ||
         (loop_.units()[unit].policy().master_is_weights() && bindings_[tensor].type == at::kFloat);
}

at::Tensor ModuleWeights::parameter(int64_t tensor) const {
  return at::Tensor(bindings_.at(tensor).parameter.lock());
}

void ModuleWeights::take(int64_t tensor, const at::Tensor& parameter, const at::Tensor& values) {
  if (!placement(tensor).is_placed) return;
  Binding& binding = bindings_[tensor];
  binding.shape = values.sizes().vec();
  binding.type = parameter.scalar_type();
  write(tensor, values);
  if (is_buffer_[tensor]) return;
  binding.parameter = parameter.getIntrusivePtr();
  if (is_resident(tensor)) return parameter.set_data(with_own_storage(view(tensor)));

  const at::Tensor& whole = weights_of(placement(tensor).unit).whole();
  const at::Tensor blank =
      at::zeros({}, whole.options().dtype(is_trained(tensor) ? whole.scalar_type() : binding.type));
  if (blank.is_floating_point()) blank.fill_(std::numeric_limits<double>::quiet_NaN());
  binding.hidden = blank.expand(binding.shape);
  parameter.set_data(binding.hidden);
}

void ModuleWeights::write(int64_t tensor, const at::Tensor& whole) {
  const TensorPlacement& placed = placement(tensor);
  frozen_have_changed_ |= !is_trained(tensor);
  if (placed.own.count == 0) return;
  const at::ScalarType type = bindings_[tensor].type;
  if (!is_trained(tensor)) return placed.cut(as_bytes(whole.to(type)), piece(tensor));
  // The values are rounded as the parameter would round them.
  const at::Tensor own = piece(tensor);
  placed.cut(whole, own);
  if (type != at::kFloat && type != whole.scalar_type()) own.copy_(own.to(type));
}

void ModuleWeights::replace(int64_t tensor, const at::Tensor& whole) {
  write(tensor, whole);
  loans_.forget(tensor);
}

void ModuleWeights::adopt_loans() {
  // cuDNN moves a recurrent layer's parameters to one buffer of its own.
  for (int64_t tensor = 0; tensor < size(); ++tensor) {
    const at::Tensor moved = parameter(tensor);
    if (!moved.defined() || !is_resident(tensor)) continue;
    const at::Tensor home = view(tensor);
    if (moved.data_ptr() != home.data_ptr()) moved.set_data(with_own_storage(home.copy_(moved)));
  }
  loans_.settle([this](int64_t tensor, const at::Tensor& whole) {
    if (!is_trained(tensor)) return write(tensor, whole);
    // A loan may be in 16 bits, so the elements that the script has left alone keep their master.
    const at::Tensor own = piece(tensor);
    const at::Tensor given = cut(tensor, whole);
    own.copy_(own.where(own.to(whole.scalar_type()).eq(given), given));
  });
}

void ModuleWeights::refresh() {
  loans_.forget_all();
  for (Unit& unit : loop_.units()) {
    unit.change_master([&](const at::Tensor& mirror) {
      if (mirror.defined()) mirror.copy_(unit.master());
    });
  }
  if (world_.most({std::exchange(frozen_have_changed_, false) ? 1 : 0})[0] != 0) {
    for (FrozenUnit& unit : loop_.frozen_units()) unit.weights().mark_changed();
  }
  for (const auto collect : {&ShardedWeights::prefetch, &ShardedWeights::gather}) {
    for (size_t unit = 0; unit < tensors_of_unit_.size(); ++unit) {
      if (!weights_of(unit).is_transient()) (weights_of(unit).*collect)();
    }
  }
  // Autograd then refuses a graph of the earlier weights, as after any other change in place.
  for (int64_t tensor = 0; tensor < size(); ++tensor) {
    const at::Tensor changed = is_trained(tensor) ? parameter(tensor) : at::Tensor();
    if (changed.defined()) changed.unsafeGetTensorImpl()->bump_version();
  }
}

at::Tensor ModuleWeights::piece(int64_t tensor) const {
  const TensorPlacement& placed = placement(tensor);
  const at::Tensor& shard =
      is_trained(tensor) ? loop_.units()[placed.unit].master() : weights_of(placed.unit).shard();
  return shard.narrow(0, placed.own_at, placed.own.count);
}

at::Tensor ModuleWeights::cut(int64_t tensor, const at::Tensor& whole) const {
  const at::Tensor own = piece(tensor);
  at::Tensor result = at::empty(own.sizes(), own.options());
  placement(tensor).cut(whole, result);
  return result;
}

void ModuleWeights::shelve(int64_t shelf, int64_t tensor, const at::Tensor& piece) {
  // Without its Python object, which the depot's thread could not release.
  world_.depot().put({number_, shelf, tensor}, piece.variable_data());
}

at::Tensor ModuleWeights::read_shelf(int64_t shelf, int64_t tensor, const at::Tensor& like) const {
  const at::ScalarType type = like.scalar_type();
  return read(shelf, tensor, type, paged_tensor(bindings_.at(tensor).shape, type));
}

void ModuleWeights::read_flat(int64_t shelf, int64_t tensor, at::ScalarType type,
                              const at::Tensor& flat) const {
  for (const auto& [rank, slice] : placement(tensor).parts) {
    TensorPlacement::paste(slice, world_.depot().get(rank, {number_, shelf, tensor}, type), flat);
  }
}

at::Tensor ModuleWeights::read(int64_t shelf, int64_t tensor, at::ScalarType type,
                               at::Tensor whole) const {
  if (!is_trained(tensor)) {
    read_flat(shelf, tensor, at::kByte, as_bytes(whole));
  } else if (placement(tensor).is_transposed) {
    const at::Tensor turned = whole.new_empty(whole.mT().sizes());
    read_flat(shelf, tensor, type, turned.view({-1}));
    whole.copy_(turned.mT());
  } else {
    read_flat(shelf, tensor, type, whole.view({-1}));
  }
  return whole;
}

at::Tensor ModuleWeights::lend(int64_t tensor, bool for_saving) {
  const c10::Device device = for_saving ? at::kCPU : world_.device();
  return loans_.lend(tensor, device, /*pinned=*/for_saving, [&] {
    const Binding& binding = bindings_.at(tensor);
    return read(0, tensor, at::kFloat,
                for_saving
                    ? paged_tensor(binding.shape, binding.type)
                    : at::empty(binding.shape, at::TensorOptions(binding.type).device(device)));
  });
}

at::Tensor ModuleWeights::copy_to_host(int64_t tensor) const {
  if (const at::Tensor written = loans_.written(tensor); written.defined()) {
    return paged_copy(written);
  }
  const Binding& binding = bindings_.at(tensor);
  return read(0, tensor, at::kFloat, paged_tensor(binding.shape, binding.type));
}

void ModuleWeights::part_from_views(int64_t tensor) const {
  const at::Tensor own = parameter(tensor);
  const at::Tensor earlier = own.variable_data();
  const at::Tensor home = view(tensor);
  own.set_data(with_own_storage(home));
  if (earlier.data_ptr() != home.data_ptr() || earlier.storage().use_count() == 1) return;
  earlier.storage().set_data_ptr_noswap(home.clone().storage().set_data_ptr({}));
}

void ModuleWeights::overwrite(int64_t tensor, const at::Tensor& whole) {
  const Binding& binding = bindings_.at(tensor);
  loans_.overwrite(tensor, paged_tensor(binding.shape, binding.type).copy_(whole));
}

at::Tensor ModuleWeights::flat_view(int64_t tensor) const {
  const Binding& binding = bindings_[tensor];
  const auto each = static_cast<int64_t>(is_trained(tensor) ? 1 : c10::elementSize(binding.type));
  const TensorPlacement& placed = placement(tensor);
  return weights_of(placed.unit)
      .whole()
      .narrow(0, placed.whole_at, element_count(binding.shape) * each);
}

at::Tensor ModuleWeights::view(int64_t tensor) const {
  const Shape& shape = bindings_[tensor].shape;
  const at::Tensor flat = flat_view(tensor);
  if (!is_trained(tensor)) return flat.view(bindings_[tensor].type).view(shape);
  if (!placement(tensor).is_transposed) return flat.view(shape);
  return flat.view(flat.view(shape).mT().sizes()).mT();
}

void ModuleWeights::fill_alone(size_t unit) const {
  for (const int64_t tensor : tensors_of_unit_[unit]) {
    read_flat(0, tensor, is_trained(tensor) ? at::kFloat : at::kByte, flat_view(tensor));
  }
}

void ModuleWeights::show(size_t unit) {
  for (const int64_t tensor : tensors_of_unit_[unit]) {
    Binding& binding = bindings_[tensor];
    if (is_split_ || !binding.hidden.defined() || is_shown(tensor)) continue;
    const at::Tensor shown = parameter(tensor);
    if (!shown.defined()) continue;
    const at::Tensor written = loans_.written(tensor);
    shown.set_data(written.defined() ? written.to(binding.hidden.options()) : view(tensor));
    binding.shown_version = shown._version();
  }
}

void ModuleWeights::hide(size_t unit) {
  for (const int64_t tensor : tensors_of_unit_[unit]) {
    Binding& binding = bindings_[tensor];
    const int64_t version = std::exchange(binding.shown_version, -1);
    const at::Tensor shown = version >= 0 ? parameter(tensor) : at::Tensor();
    if (!shown.defined()) continue;
    // The block has changed its own parameter, as an embedding with max_norm does.
    if (shown._version() != version) overwrite(tensor, shown.variable_data());
    shown.set_data(binding.hidden);
  }
}

}  // namespace xlaunch
