#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <map>
#include <optional>
#include <vector>

#include "env/base/file.h"
#include "runtime/engine/host_link.h"

namespace xlaunch {

// The inputs of one micro-batch's recomputed stages, while they wait for the backward walk. They
// leave a GPU for the host's memory, and a CPU for a nameless file on the local disk.
class ParkedInputs {
 public:
  explicit ParkedInputs(HostLink& link) : link_(link) {}
  ParkedInputs(const ParkedInputs&) = delete;
  ParkedInputs& operator=(const ParkedInputs&) = delete;
  ~ParkedInputs();

  // `x` is complete once `ready` is reached, and may be freed on return.
  void park(size_t stage, const at::Tensor& x, const c10::Event& ready);

  // The rest do nothing for a stage that is not parked. For an input to travel while the device
  // computes, reserve it before that work is queued and send it afterwards.
  void reserve(size_t stage);
  void send(size_t stage);
  at::Tensor take(size_t stage);

 private:
  struct Input {
    std::vector<int64_t> sizes;
    at::TensorOptions options;
    // It lies in one of the two.
    at::Tensor on_host;
    int64_t offset = 0;
    at::Tensor on_device;
    std::optional<c10::Event> reserved;
    std::optional<c10::Event> arrived;
  };

  int64_t write(const at::Tensor& x);

  HostLink& link_;
  std::map<size_t, Input> by_stage_;
  std::optional<File> file_;
  int64_t file_bytes_ = 0;
};

}  // namespace xlaunch
