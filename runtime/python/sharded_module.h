#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/python/block_walk.h"
#include "runtime/python/graph_marks.h"
#include "runtime/python/native_calls.h"

namespace xlaunch {

// A Python script's module in the engine. The package `xlaunch` tells it what the script is doing,
// and it decides what the ranks do together.
class ShardedModule : public std::enable_shared_from_this<ShardedModule> {
 public:
  // Collective. `groups` is as for ScriptWorld::make_mesh().
  ShardedModule(ScriptPlan plan, const std::map<std::string, std::string>& groups);

  ModuleWeights& weights() { return weights_; }
  ModuleGradients& gradients() { return gradients_; }
  NativeCalls& native() { return native_.value(); }
  ShardedModule& self() { return *this; }

  // Begins a call of the module, which `records` a graph or not. One that `is_firm` is made by all
  // ranks, and waits for them. Any other is made together if the others come in time, unless it
  // `is_alone`. Returns true, and begins nothing, if all ranks `may_be_native`.
  bool begin_forward(bool records, bool is_firm, bool is_alone, bool may_be_native);
  void enter(int64_t block);
  void leave(int64_t block);
  void end_forward();

  // Around each run of autograd, which `accumulates` into the parameters or not. end_backward()
  // follows begin_backward() on the same thread, also within another pair.
  void begin_backward(const std::vector<at::Tensor>& roots, bool accumulates, bool syncs);
  void end_backward();
  // Whether autograd is going back over the module.
  bool is_going_back() const { return backward_depth_ > 0; }

  // Collective. The pieces may be changed between these two. Returns whether any rank `wishes`.
  bool begin_change(bool wishes);
  void end_change();

 private:
  bool meets(bool is_firm);
  bool agrees_on_native(bool may_be_native);
  void reach(int64_t block);
  void adopt_first_order();
  void run_native_calls();

  ScriptWorld& world_ = ScriptWorld::instance();
  ScriptPlan plan_;
  Mesh mesh_;
  Heartbeat heartbeat_{Heartbeat::Silent()};
  StageLoop loop_;
  ModuleWeights weights_;
  ModuleGradients gradients_;
  BlockWalk walk_;
  std::optional<NativeCalls> native_;
  GraphMarks marks_;

  int64_t passes_ = 0;
  // How long the last pass took that this rank made alone.
  Seconds lone_duration_{0.5};
  // The blocks in the order of their first use, until the ranks have agreed on that.
  std::optional<std::vector<int64_t>> first_order_{std::in_place};

  struct Forward {
    bool records = false;
    bool is_together = false;
    bool is_firm = false;
    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  };
  std::optional<Forward> forward_;

  // How many runs of autograd are under way, and how many of those were when the walk began.
  int64_t autograd_depth_ = 0;
  int64_t backward_depth_ = 0;
  bool reduces_ = false;
  bool syncs_ = true;
  std::optional<int64_t> reached_;
};

}  // namespace xlaunch
