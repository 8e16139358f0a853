#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch {

// An empty tensor on the host whose memory is a nameless file in the temporary folder, and leaves
// the process soon after each use. A rank can so hand a whole model and its optimizer's state to
// torch.save or safetensors without holding them. A small tensor gets ordinary memory, and so does
// any, with a notice, if the folder has no room.
at::Tensor paged_tensor(at::IntArrayRef sizes, at::ScalarType type);

inline at::Tensor paged_copy(const at::Tensor& tensor) {
  return paged_tensor(tensor.sizes(), tensor.scalar_type()).copy_(tensor);
}

}  // namespace xlaunch
