#pragma once

#include <cstdint>
#include <memory>

namespace xlaunch::kernels::test {

struct Counts {
  // What the CUDA source queues, and each ATen operator that is more than a view or an allocation.
  // A library may split a call of its own further, as cuBLAS does with some products.
  int64_t launches = 0;
  // The times that the host stopped for work that it had queued.
  int64_t host_waits = 0;
  // The launches that the device still had to do when the last of those waits ended.
  int64_t queued_behind_wait = 0;
  // Products with a row that does not begin at a multiple of 16 bytes.
  int64_t misaligned_products = 0;
};

// While it lives the CPU has streams and events, and what a GPU would be asked to do is counted.
class Counter {
 public:
  Counter();
  ~Counter();

  // Since the last call.
  Counts take();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace xlaunch::kernels::test
