#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "runtime/script/script_plan.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

// Where one tensor of a script's module lies among the engine's units and on the ranks. The
// elements of a trained tensor are counted as such, and those of a frozen one in bytes.
struct TensorPlacement {
  struct Part {
    int64_t rank = 0;
    Slice slice;
  };

  // Copies this rank's elements of `whole` into `piece`, which is flat.
  void cut(const at::Tensor& whole, const at::Tensor& piece) const;
  // Copies a flat `piece` to its place in `flat`, which has the whole tensor in the engine's order.
  static void paste(const Slice& slice, const at::Tensor& piece, const at::Tensor& flat);

  // Frozen units are numbered after the trained ones.
  size_t unit = 0;
  // Where the tensor begins in its unit's whole buffers, and where `own` does in the shard.
  int64_t whole_at = 0;
  int64_t own_at = 0;
  // It may be empty.
  Slice own;
  // Whether this rank, of all that hold `own`, is the one that counts it.
  bool counts = false;
  // The engine holds the transpose of the module's matrix, or of each in its stack.
  bool is_transposed = false;
  // Each element once, on the ranks that are nearest to this one.
  std::vector<Part> parts;
  // False for a buffer that no native block reads.
  bool is_placed = false;
};

// One for each tensor of the plan's module, on `rank`.
std::vector<TensorPlacement> place_tensors(const ScriptPlan& plan, int64_t rank);

}  // namespace xlaunch
