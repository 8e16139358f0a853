#pragma once

// Arithmetic operators on tensors. Without the macro, this header declares all of ATen.
#ifndef AT_PER_OPERATOR_HEADERS
#define AT_PER_OPERATOR_HEADERS
#endif
#include <ATen/TensorOperators.h>
