#pragma once

#include <algorithm>
#include <cstdint>

namespace xlaunch::kernels::cpu {

// Brings a rectangle of memory into the L2 cache in instalments, so that the arithmetic between
// them hides the wait.
class Prefetch {
 public:
  Prefetch() = default;

  // `rows` rows of `columns` elements, `stride` apart, over `calls` calls of advance().
  template <class T>
  Prefetch(const T* first, int64_t stride, int64_t rows, int64_t columns, int64_t calls)
      : row_(reinterpret_cast<const char*>(first)),
        stride_bytes_(stride * sizeof(T)),
        rows_(rows),
        row_lines_((columns * sizeof(T) + line_bytes - 1) / line_bytes),
        lines_per_call_((rows * row_lines_ + calls - 1) / calls) {}

  void advance() {
    for (int64_t lines = lines_per_call_; lines > 0 && rows_ > 0;) {
      const int64_t end = std::min(line_ + lines, row_lines_);
      lines -= end - line_;
      for (; line_ < end; ++line_) __builtin_prefetch(row_ + line_ * line_bytes, 0, 2);
      if (line_ == row_lines_) {
        row_ += stride_bytes_;
        line_ = 0;
        --rows_;
      }
    }
  }

 private:
  static constexpr int64_t line_bytes = 64;

  const char* row_ = nullptr;
  int64_t stride_bytes_ = 0;
  int64_t rows_ = 0;
  int64_t row_lines_ = 0;
  int64_t lines_per_call_ = 0;
  int64_t line_ = 0;
};

}  // namespace xlaunch::kernels::cpu
