#include "runtime/engine/parked_inputs.h"

#include <ATen/ops/empty.h>
#include <fcntl.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "env/base/error.h"
#include "env/worker/local_disk.h"
#include "env/worker/span.h"

namespace xlaunch {

ParkedInputs::~ParkedInputs() {
  for (const auto& [stage, input] : by_stage_) {
    if (input.arrived) link_.await(*input.arrived);
  }
}

void ParkedInputs::park(size_t stage, const at::Tensor& x, const c10::Event& ready) {
  const at::Tensor values = x.detach().contiguous();
  Input& input = by_stage_[stage] = {values.sizes().vec(), values.options()};
  if (!link_.has_streams()) {
    input.offset = write(values);
    return;
  }
  input.on_host = at::empty({values.numel()}, values.scalar_type());
  link_.download(input.on_host, values.flatten(), /*adds=*/false, ready);
}

int64_t ParkedInputs::write(const at::Tensor& x) {
  const Span span({.name = "download", .activity = Activity::offload});
  const auto refuse_disk = [](const char* cause) {
    refuse("cannot offload activations: {}; set TMPDIR to a local disk with more room", cause);
  };
  if (!file_) {
    const std::optional<fs::path> folder = find_local_disk();
    if (!folder) refuse_disk("this node has no local disk");
    const Descriptor nameless = make_nameless_file(*folder, O_CLOEXEC);
    if (!nameless) refuse_disk(std::strerror(errno));
    file_ = File::create(fmt::format("/proc/self/fd/{}", nameless.get()), 0);
  }
  const auto bytes = static_cast<int64_t>(x.nbytes());
  if (const int error = ::posix_fallocate(file_->fd(), file_bytes_, bytes); error != 0) {
    refuse_disk(std::strerror(error));
  }
  file_->write_at(file_bytes_, x.const_data_ptr(), bytes);
  return std::exchange(file_bytes_, file_bytes_ + bytes);
}

void ParkedInputs::reserve(size_t stage) {
  const auto found = by_stage_.find(stage);
  if (found == by_stage_.end() || !link_.has_streams() || found->second.reserved) return;
  Input& input = found->second;
  input.on_device = at::empty(input.sizes, input.options);
  // Work that is queued already may still use that memory.
  input.reserved = link_.mark();
}

void ParkedInputs::send(size_t stage) {
  const auto found = by_stage_.find(stage);
  if (found == by_stage_.end() || !found->second.reserved || found->second.arrived) return;
  Input& input = found->second;
  input.arrived =
      link_.upload(input.on_device.flatten(), std::exchange(input.on_host, {}), *input.reserved);
}

at::Tensor ParkedInputs::take(size_t stage) {
  reserve(stage);
  send(stage);
  const auto entry = by_stage_.extract(stage);
  if (entry.empty()) return {};
  const Input& input = entry.mapped();
  if (input.arrived) {
    link_.await(*input.arrived);
    return input.on_device;
  }
  const Span span({.name = "upload", .activity = Activity::offload});
  at::Tensor x = at::empty(input.sizes, input.options);
  file_->read_at(input.offset, x.mutable_data_ptr(), x.nbytes());
  return x;
}

}  // namespace xlaunch
