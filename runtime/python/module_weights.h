#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "runtime/engine/stage_loop.h"
#include "runtime/python/loans.h"
#include "runtime/python/placement.h"
#include "runtime/python/script_world.h"

namespace xlaunch {

// The parameters of a script's module, in the engine's units. Tensors are numbered as in the
// outline.
//
// A parameter is *resident* if its unit stays whole and is what the optimizer updates. It is then
// an ordinary tensor in the unit's memory. Any other is *shown* in that memory while its block
// runs. In between it holds only NaN, and the script reads and writes it through a loan.
class ModuleWeights {
 public:
  ModuleWeights(const ScriptPlan& plan, StageLoop& loop, ScriptWorld& world);
  ModuleWeights(const ModuleWeights&) = delete;
  ModuleWeights& operator=(const ModuleWeights&) = delete;
  ~ModuleWeights();

  // The same on all ranks, and different for each module.
  int64_t number() const { return number_; }
  int64_t size() const { return std::ssize(placements_); }
  const TensorPlacement& placement(int64_t tensor) const { return placements_.at(tensor); }
  const Shape& shape(int64_t tensor) const { return bindings_.at(tensor).shape; }
  bool is_trained(int64_t tensor) const { return placement(tensor).unit < loop_.units().size(); }
  bool is_resident(int64_t tensor) const;
  // Undefined for a buffer, and once the script has dropped it.
  at::Tensor parameter(int64_t tensor) const;

  // Sets this rank's piece from `values`, and takes over the memory of `parameter`, unless that is
  // a buffer. Call refresh() after the last.
  void take(int64_t tensor, const at::Tensor& parameter, const at::Tensor& values);
  // Leaves a parameter alone from now on, since the script has given it other memory.
  void let_go(int64_t tensor) { bindings_.at(tensor).parameter.reset(); }
  // Sets this rank's piece, while no rank reads any. Call refresh() after the last.
  void write(int64_t tensor, const at::Tensor& whole);
  // The same for the script, whose loans of the tensor end.
  void replace(int64_t tensor, const at::Tensor& whole);
  // Writes what the script has written to its loans, or to memory that it has moved a parameter to.
  void adopt_loans();
  // Collective. Brings the whole buffers in line with pieces that have changed.
  void refresh();

  // What the optimizer updates: flat, in fp32, and maybe empty.
  at::Tensor piece(int64_t tensor) const;
  // This rank's elements of something that is shaped like the tensor, beside piece().
  at::Tensor cut(int64_t tensor, const at::Tensor& whole) const;
  // Offers the other ranks something that is arranged like piece(), such as a moment.
  void shelve(int64_t shelf, int64_t tensor, const at::Tensor& piece);
  // The whole of that, on the host and in the type of `like`. Shelf 0 has the pieces themselves.
  // Not collective.
  at::Tensor read_shelf(int64_t shelf, int64_t tensor, const at::Tensor& like) const;

  // The rest are not collective either.

  // The whole tensor. One that is `for_saving` lies on the host, and keeps its address.
  at::Tensor lend(int64_t tensor, bool for_saving);
  // The whole tensor on the host, which is no loan.
  at::Tensor copy_to_host(int64_t tensor) const;
  // Gives the script's views of a resident parameter memory of their own, with the same values.
  void part_from_views(int64_t tensor) const;
  // Writes to the tensor's loan without reading it first.
  void overwrite(int64_t tensor, const at::Tensor& whole);
  Loans& loans() { return loans_; }

  ShardedWeights& weights_of(size_t unit) const;
  // Reads the unit's whole buffer, which must have memory, from the ranks that hold it.
  void fill_alone(size_t unit) const;
  // While the unit's whole buffer is filled. Layers that are split among ranks are never shown.
  void show(size_t unit);
  void hide(size_t unit);
  bool is_shown(int64_t tensor) const { return bindings_.at(tensor).shown_version >= 0; }
  bool is_split() const { return is_split_; }

 private:
  struct Binding {
    // Weak, since the parameter's Python object leads back here.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> parameter{
        c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>()};
    Shape shape;
    at::ScalarType type = at::kFloat;
    at::Tensor hidden;
    int64_t shown_version = -1;
  };

  // The tensor in its unit's whole buffer, as the engine counts it and as the module has it.
  at::Tensor flat_view(int64_t tensor) const;
  at::Tensor view(int64_t tensor) const;
  // Fills `flat`, which is in the engine's order, with the pieces on a shelf.
  void read_flat(int64_t shelf, int64_t tensor, at::ScalarType type, const at::Tensor& flat) const;
  // The same for `whole`, which is contiguous and shaped like the module's tensor.
  at::Tensor read(int64_t shelf, int64_t tensor, at::ScalarType type, at::Tensor whole) const;

  StageLoop& loop_;
  ScriptWorld& world_;
  int64_t number_;
  bool is_split_;
  std::vector<TensorPlacement> placements_;
  std::vector<Binding> bindings_;
  std::vector<bool> is_buffer_;
  std::vector<std::vector<int64_t>> tensors_of_unit_;
  bool frozen_have_changed_ = false;
  Loans loans_;
};

}  // namespace xlaunch
