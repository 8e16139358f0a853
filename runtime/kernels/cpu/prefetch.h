#pragma once

#include <cstdint>

namespace xlaunch::kernels::cpu {

// Brings a rectangle of memory into the L2 cache, a line at a time between arithmetic. A burst of
// requests would fill the processor's few buffers for misses, and stall it until memory answers.
class Prefetch {
 public:
  Prefetch() = default;

  // `rows` rows of `columns` elements, `stride` apart.
  template <class T>
  Prefetch(const T* first, int64_t stride, int64_t rows, int64_t columns)
      : line_(reinterpret_cast<const char*>(first)),
        row_end_(reinterpret_cast<const char*>(first + columns)),
        row_bytes_(columns * sizeof(T)),
        stride_bytes_(stride * sizeof(T)),
        rows_(rows) {}

  bool is_done() const { return rows_ == 0; }

  // Asks for the next line of one that is not done.
  void advance() {
    __builtin_prefetch(line_, 0, 2);
    line_ += line_bytes;
    if (line_ < row_end_ || --rows_ == 0) return;
    row_end_ += stride_bytes_;
    line_ = row_end_ - row_bytes_;
  }

 private:
  static constexpr int64_t line_bytes = 64;

  const char* line_ = nullptr;
  const char* row_end_ = nullptr;
  int64_t row_bytes_ = 0;
  int64_t stride_bytes_ = 0;
  int64_t rows_ = 0;
};

}  // namespace xlaunch::kernels::cpu
