#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/tensors/axes.h"
#include "runtime/tensors/dtype.h"
#include "runtime/tensors/quantized_row.h"
#include "runtime/tensors/shape.h"

namespace xlaunch {

// How tensor parallelism divides a parameter.
enum class Split {
  none,
  outputs,  // dimension 0: each rank computes some of the outputs
  inputs,   // dimension 1: each rank computes a term of a sum
  experts,  // dimension 0 of [experts, ...]: each rank holds some experts whole
};

// What a parameter is to an adapter.
enum class Role {
  other,       // frozen as it is, or trained whole
  projection,  // a block's matrix: LoRA may adapt it, and it may be quantised
  table,       // an embedding or the head
  experts,     // a matrix for each expert, [experts, outputs, inputs]: as a projection
  router,      // the matrix that scores the experts: LoRA may adapt it
};

// What a block computes with: one tensor, or several stacked along dimension 0 so that one product
// serves them all.
struct ParameterShape {
  std::string name;
  std::vector<TensorShape> tensors;
  Split split = Split::none;
  bool decays = true;
  Role role = Role::other;
  // A projection that serves as a router.
  bool routes = false;
  // Rows of zeros follow each rank's block, up to a multiple of this many.
  int64_t row_multiple = 1;
  // How a frozen matrix is held; `columns` is left for the layout to fill in.
  RowFormat format;
  // Those of its tensors that are not in that format, because the base's files hold them plain.
  std::vector<size_t> plain_parts;
  // The same for all parameters of a unit.
  Sharding sharding;
  // Under Split::experts, for a tensor that has no dimension of experts: the shape in which its
  // elements are taken, and the dimension of that which is divided.
  Shape unfolded;
  size_t expert_dim = 0;
  // A buffer of transformers' module, which does not count as a parameter. It is loaded and saved
  // as one, and keeps its value because it gets no gradient and does not decay.
  bool is_constant = false;
  // What it is gathered in, if not the job's precision. The same for all parameters of a unit.
  std::optional<DType> dtype;
};

// LoRA on a projection.
struct LowRankShape {
  // Which of the weight's tensors are adapted.
  std::vector<size_t> parts;
  float scale = 1;
  float dropout = 0;
  // Only of experts' matrices and routers, which PEFT adapts as parameters and not as modules: what
  // the names of the factors begin with in its files, and their own rank and alpha.
  std::string wrapper;
  int64_t rank = 0;
  double alpha = 0;
};

// The head's logits exist for this many tokens at a time. Each chunk reads and writes the head's
// whole gradient, which on a GPU takes as long as the product of several hundred tokens.
constexpr int64_t head_chunk_tokens(bool is_gpu) {
  return is_gpu ? 4096 : 256;
}

// A model without storage. The engine and the memory plan both work from this.
struct ModelShape {
  // A unit's parameters are gathered, reduced and released together.
  std::vector<std::vector<ParameterShape>> units;
  // The units that each stage uses, in forward order. Stages share a unit to tie weights.
  std::vector<std::vector<size_t>> stages;

  // The same two for parameters that are not trained, if there are any.
  std::vector<std::vector<ParameterShape>> frozen_units;
  std::vector<std::vector<size_t>> frozen_stages;
  // By the projection's name, or the parameter's. Their factors are among `units`.
  std::map<std::string, LowRankShape> adapters;

  // Those that are trained.
  std::vector<TensorShape> tensors() const;
  int64_t parameter_count() const;
};

}  // namespace xlaunch
