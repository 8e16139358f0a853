#include "runtime/engine/flat_buffer.h"

#include <ATen/ops/empty.h>

namespace xlaunch {

FlatBuffer::FlatBuffer(int64_t size, at::ScalarType type, c10::Device device)
    : tensor_(at::empty({size}, at::TensorOptions(type).device(device))) {}

void FlatBuffer::acquire() {
  if (is_present()) return;
  const c10::Storage& storage = tensor_.storage();
  storage.set_data_ptr_noswap(storage.allocator()->allocate(tensor_.nbytes()));
  storage.set_nbytes(tensor_.nbytes());
}

void FlatBuffer::release() {
  tensor_.storage().set_data_ptr_noswap(c10::DataPtr(nullptr, tensor_.device()));
  tensor_.storage().set_nbytes(0);
}

}  // namespace xlaunch
