#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/kernels/table.h"

namespace xlaunch::kernels {

// The sizes of a trial's inputs. The defaults take the kernels' aligned paths.
struct Sample {
  c10::Device device;
  at::ScalarType type;
  int64_t tokens = 19;
  int64_t width = 320;
  int64_t head_dim = 32;
};

// Calls the public functions behind some of a table's entries, on seeded inputs.
struct Trial {
  const char* name;
  void (*drop)(KernelTable& table);
  std::vector<at::Tensor> (*run)(const Sample& sample);

  // How the kernels' results differ from the twins', if they do by more than rounding. The twins
  // run on the CPU, so that no fault of the device's can reach what is expected.
  std::optional<std::string> find_fault(const Sample& sample) const;
};

std::span<const Trial> trials();

// How the results of `run` differ from `expected` by more than rounding, or the error that it
// throws. Running out of a GPU's memory is no fault of a kernel's, and is thrown on.
std::optional<std::string> find_difference(const std::function<std::vector<at::Tensor>()>& run,
                                           const std::vector<at::Tensor>& expected);

}  // namespace xlaunch::kernels
