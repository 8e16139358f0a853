#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/job/model/model_shape.h"
#include "runtime/tensors/dtype.h"

namespace xlaunch {

// This rank's block of a parameter. Both tensors are views of the engine's flat buffers and lie
// outside autograd. They have memory only while their stage runs: keep the tensor, never a pointer.
struct Parameter {
  at::Tensor value;
  // fp32. Layers add to it directly, so gradients are born in the communication buffer.
  // Undefined if the parameter is frozen.
  at::Tensor grad;
  Split split = Split::none;
  // Where the block begins along the split dimension.
  int64_t first_index = 0;
  // The last so many rows of both tensors are padding. They are zero, and must get no gradient.
  int64_t spare_rows = 0;

  // Of a frozen parameter only. If it is quantised, `value` holds rows of this format.
  RowFormat format;
  // How many rows each of its tensors has here.
  std::vector<int64_t> part_rows;
  // If only some of its tensors are quantised, each one's rows: bytes, or else plain values.
  // `value` is then all their memory, flat.
  std::vector<at::Tensor> mixed_parts;

  int64_t real_rows() const { return value.size(0) - spare_rows; }
};

// The ranks that split each layer among them.
struct TensorAxis {
  int64_t rank = 0;
  int64_t size = 1;
  // Collective: replaces a contiguous tensor by its sum over the axis.
  std::function<void(const at::Tensor&)> sum = [](const at::Tensor&) {};
};

// The data ranks that each layer's experts are spread over. Both functions are collective, and do
// as Group's of the same names, but return only when they are done.
struct ExpertAxis {
  int64_t rank = 0;
  int64_t size = 1;
  std::function<void(const at::Tensor& buffer)> all_gather;
  std::function<void(const at::Tensor& arrived, const std::vector<int64_t>& arrived_rows,
                     const at::Tensor& sent, const std::vector<int64_t>& sent_rows)>
      all_to_all;
};

// What a model is built from.
struct Parameters {
  std::map<std::string, Parameter> by_name;
  TensorAxis axis;
  ExpertAxis expert_axis;
  std::map<std::string, LowRankShape> adapters;
  // Whether the backward pass computes again what is cheap to compute, rather than keep it.
  bool remakes_activations = true;
  // The most tokens that the part of a layer after attention takes at once, or 0 for all.
  int64_t tile_tokens = 0;
};

inline at::ScalarType scalar_type(DType dtype) {
  return dtype == DType::fp32 ? at::kFloat : dtype == DType::bf16 ? at::kBFloat16 : at::kHalf;
}

}  // namespace xlaunch
