#pragma once

#include <memory>

#include "runtime/kernels/table.h"

namespace xlaunch::kernels::test {

// Puts the CPU's own kernels back when it ends.
struct BorrowedTable {
  ~BorrowedTable() { table = original; }

  KernelTable& table = kernels_of(at::kCPU);
  KernelTable original = table;
};

// While it lives, the CPU's table is a GPU's: the CUDA kernels run in emulation, products go to
// ATen, and the twin stands in for LibTorch's attention kernels, behind the checks that those make
// of their arguments.
class EmulatedGpu {
 public:
  EmulatedGpu();
  ~EmulatedGpu();

  // Faults for the stand-ins to have, and what they were asked for.
  static inline bool backward_draws_other_masks = false;
  static inline double cudnn_gain = 1;
  static inline bool cudnn_fails = false;
  static inline int cudnn_calls = 0;
  // The most tokens that one call of the memory-efficient kernel has reserved room for.
  static inline int64_t most_room = 0;
  // In the last call of flash attention.
  static inline int64_t flash_queries = 0;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Kernels, fills and copies that the CUDA source has queued so far.
int64_t emulated_launches();

}  // namespace xlaunch::kernels::test
