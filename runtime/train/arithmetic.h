#pragma once

#include <c10/core/Device.h>

#include "runtime/spec/dtype.h"

namespace xlaunch {

// Before the first step: replaces each GPU kernel that fails its trial by its twin, and turns on
// TF32 if it is wanted. It says so where either does not go as asked.
void prepare_arithmetic(c10::Device device, DType compute, bool wants_tf32, int rank);

}  // namespace xlaunch
