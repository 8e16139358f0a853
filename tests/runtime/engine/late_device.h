#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

#include "runtime/comm/group.h"

namespace xlaunch::test {

// While it lives, the CPU has streams and events. Work on the default stream happens at once. Work
// on any other (non-blocking copies, sums, and the collectives of mirrored_peer()) happens only
// when it is waited for, so the streams finish in the order of the waits and not of the calls.
//
// So whoever reads a result without waiting for it gets stale values. The opposite fault, a stream
// that does not wait for the default one, is counted in races().
class LateDevice {
 public:
  LateDevice();
  ~LateDevice();

  // Says that the default stream has just read or written `tensor`.
  static void touch(const at::Tensor& tensor);

  int races() const;
  // Copies and collectives that were queued, and those of them that nobody has waited for.
  int queued() const;
  int unfinished() const;
  // Those made while another stream than the default one was current.
  int blocking_copies() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// For rank 0 of two that hold the same values. It orders its work as ProcessGroupNCCL does under a
// LateDevice, and works at once without one.
std::unique_ptr<Transport> mirrored_peer();

}  // namespace xlaunch::test
