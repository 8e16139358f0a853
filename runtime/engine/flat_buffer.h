#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch {

// A flat tensor whose memory can be given back while views of it live on. Dropping a tensor would
// free nothing while autograd or a layer holds a view, so the storage itself is emptied.
class FlatBuffer {
 public:
  FlatBuffer(int64_t size, at::ScalarType type, c10::Device device);

  const at::Tensor& tensor() const { return tensor_; }
  bool is_present() const { return tensor_.storage().nbytes() > 0; }
  // The content is arbitrary after the buffer was absent.
  void acquire();
  void release();

 private:
  at::Tensor tensor_;
};

}  // namespace xlaunch
