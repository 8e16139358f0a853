#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace xlaunch::kernels::cpu {

// Working memory that only grows, so that a steady step allocates none. Keep one per thread.
class Scratch {
 public:
  // Room for `count` values, aligned for any vector. The next call ends its life.
  template <class T>
  T* reserve(int64_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes > bytes_) grow(bytes);
    return static_cast<T*>(memory_.get());
  }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  void grow(size_t bytes);

  std::unique_ptr<void, Free> memory_;
  size_t bytes_ = 0;
};

}  // namespace xlaunch::kernels::cpu
