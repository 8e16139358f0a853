#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/python/module_gradients.h"
#include "runtime/python/module_weights.h"

namespace xlaunch {

// Brings a module's weights while its own forward runs, and while autograd goes back over that.
//
// The module decides which blocks run, and that may differ among ranks. So the collectives do not
// follow it: they come in *sweeps*, each of which passes every block once, in one order on all
// ranks. A block that is reached moves the sweep on to it. One that the sweep has passed already is
// read from the other ranks' depots, and so is every block of a pass that a rank makes alone.
//
// What lies outside the blocks is present throughout a pass.
class BlockWalk {
 public:
  BlockWalk(const ModuleOutline& module, ModuleWeights& weights, ModuleGradients& gradients);

  // Whether any weights are gathered for each use.
  bool gathers() const { return gathers_; }
  const std::vector<int64_t>& order() const { return order_; }
  // Between passes, and alike on all ranks.
  void set_order(std::vector<int64_t> order) { order_ = std::move(order); }

  // Collective if the pass has any sweeps. `keeps_outer` if what lies outside the blocks is present
  // on all ranks already. A backward pass that `reduces` does so in its last sweep.
  void begin_forward(int64_t sweeps);
  void begin_backward(int64_t sweeps, bool keeps_outer, bool reduces);
  // The block's weights are present from now until another block is reached.
  void reach(int64_t block);
  // For a block that is computed again in the backward pass. It leaves the sweep where it is.
  void begin_visit(int64_t block);
  void end_visit(int64_t block);
  // Completes the sweeps. What lies outside the blocks stays until release_outer().
  void end();

  bool has_outer() const { return has_outer_; }
  void release_outer();

 private:
  using Units = std::vector<size_t>;

  void begin(int64_t sweeps, bool keeps_outer);
  void begin_sweep();
  void advance();
  void finish_sweep();
  int64_t place_of(int64_t block) const;

  // Each of the first two is ended by a release(), and request() is collective.
  void request(const Units& units);
  void hold(const Units& units);
  void show(const Units& units);
  void release(const Units& units);

  ModuleWeights& weights_;
  ModuleGradients& gradients_;
  Units outer_;
  std::vector<Units> blocks_;
  bool gathers_ = false;
  // The blocks as the forward sweep passes them.
  std::vector<int64_t> order_;

  // By unit.
  std::vector<int64_t> holds_;
  std::vector<bool> is_arriving_;
  bool has_outer_ = false;

  // Of the pass under way. `route_` is empty outside a sweep.
  std::vector<int64_t> route_;
  int64_t place_ = -1;
  int64_t sweeps_left_ = 0;
  bool is_backward_ = false;
  bool reduces_ = false;
  std::optional<int64_t> lone_block_;
};

}  // namespace xlaunch
