#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace xlaunch {

// Some elements of a named tensor, in coordinates that hold on any mesh.
//
// Tensor parallelism gives a rank a block: `block_columns` of every `whole_columns` elements,
// starting at `offset`. Sharding then gives it `count` of the block's elements, from `first`.
struct Slice {
  std::string name;
  int64_t offset = 0;
  int64_t block_columns = 1;
  int64_t whole_columns = 1;
  int64_t first = 0;
  int64_t count = 0;

  bool is_contiguous() const { return block_columns == whole_columns; }

  // The row-major position in the whole tensor of this slice's element `i`. It rises with `i`.
  int64_t position(int64_t i) const {
    return offset + (first + i) / block_columns * whole_columns + (first + i) % block_columns;
  }

  // How many of this slice's elements lie before `whole_position`.
  int64_t count_before(int64_t whole_position) const {
    const int64_t past = std::max<int64_t>(whole_position - offset, 0);
    const int64_t in_block =
        past / whole_columns * block_columns + std::min(past % whole_columns, block_columns);
    return std::clamp<int64_t>(in_block - first, 0, count);
  }

  // Elements `begin` to `end` of this slice.
  Slice part(int64_t begin, int64_t end) const {
    return {name, offset, block_columns, whole_columns, first + begin, end - begin};
  }

  // Calls visit(i, position(i), length) for each run of elements that are neighbours in the whole.
  template <class Visit>
  void for_each_run(Visit visit) const {
    for (int64_t i = 0; i < count;) {
      const int64_t length = is_contiguous()
                                 ? count
                                 : std::min(count - i, block_columns - (first + i) % block_columns);
      visit(i, position(i), length);
      i += length;
    }
  }
};

// Where part `index` begins when `count` things are cut into `parts` as evenly as possible.
constexpr int64_t cut(int64_t count, int64_t index, int64_t parts) {
  return count * index / parts;
}

constexpr int64_t divide_up(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t count, int64_t multiple) {
  return divide_up(count, multiple) * multiple;
}

inline std::vector<int64_t> divisors(int64_t number) {
  std::vector<int64_t> found;
  for (int64_t i = 1; i <= number; ++i) {
    if (number % i == 0) found.push_back(i);
  }
  return found;
}

}  // namespace xlaunch
