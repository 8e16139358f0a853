#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "runtime/kernels/twin/operators.h"

namespace xlaunch::kernels::test {

using Tensors = std::vector<at::Tensor>;

inline const std::vector<at::ScalarType> all_types{at::kFloat, at::kBFloat16, at::kHalf};

// Seeded normal values. They start one element into a buffer whose other elements are NaN, so they
// are not aligned, and a kernel that reads beyond them spoils its result.
at::Tensor normal(at::IntArrayRef sizes, at::ScalarType type, uint64_t seed, double deviation = 1);

// A copy of `values` in such a buffer.
at::Tensor guarded(const at::Tensor& values);

// Checks types and sizes, that the same elements are not finite, and that each other one is within
// `roundings` units in the last place of its own size plus the typical one. fp32 counts as having
// 18 bits, which allows for sums in another order.
void check_close(const at::Tensor& actual, const at::Tensor& expected, double roundings = 1);

// Runs `body` with each instruction set that this machine has.
void on_every_instruction_set(const std::function<void()>& body);

// Checks that `kernel` is close to `twin` with every instruction set, gives the same bits on one
// thread and on three, and leaves the surroundings of guarded results alone.
void check_against_twin(const std::function<Tensors()>& kernel,
                        const std::function<Tensors()>& twin, double roundings = 1);

}  // namespace xlaunch::kernels::test
