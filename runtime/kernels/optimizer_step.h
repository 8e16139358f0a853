#pragma once

#include <cstdint>

#include "runtime/tensors/random.h"

namespace xlaunch::kernels {

// Where a run of local elements lies in its whole tensor. Element i of the run, with j = first + i,
// is number offset + j / local_columns * whole_columns + j % local_columns.
struct ElementNumbering {
  int64_t first = 0;
  int64_t offset = 0;
  int64_t local_columns = 1;
  int64_t whole_columns = 1;
};

// Neighbouring elements of a flat buffer.
struct Stretch {
  int64_t at = 0;
  int64_t count = 0;
};

// The elements of a flat shard that belong to one tensor.
struct TensorRun {
  Stretch stretch;
  double weight_decay = 0;
  // bf16 moments round stochastically, by bits 0-15 (first) and 16-31 (second) of
  // rounding.bits(the element's number).
  RandomKey rounding;
  ElementNumbering numbering;
};

struct AdamWStep {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  int64_t step = 1;  // from 1, for the bias correction
};

struct SgdStep {
  double learning_rate = 0;
  double momentum = 0;
};

}  // namespace xlaunch::kernels
