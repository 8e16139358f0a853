#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/tensors/quantized_row.h"

namespace xlaunch::kernels::twin {

at::Tensor dequantize(const at::Tensor& rows, const RowFormat& format, at::ScalarType type);

}  // namespace xlaunch::kernels::twin
