#include "runtime/engine/sharded_weights.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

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

ShardedWeights::ShardedWeights(int64_t size, at::ScalarType type, at::ScalarType shard_type,
                               Group& group, const ShardPolicy& policy, HostLink& link)
    : group_(group),
      link_(link),
      is_transient_(policy.transient_weights),
      is_offloaded_(policy.offload_param),
      whole_(size, type, link.device()),
      own_part_(group.own_part(whole_.tensor())),
      shard_(
          is_transient_
              ? at::zeros(
                    own_part_.sizes(),
                    at::TensorOptions(shard_type).device(is_offloaded_ ? at::kCPU : link.device()))
              : own_part_.zero_()) {}

void ShardedWeights::prefetch() {
  if (is_current_) return;
  whole_.acquire();
  is_current_ = true;
  if (is_offloaded_) {
    acquired_ = link_.mark();
    return;
  }
  if (is_transient_) own_part_.copy_(shard_);
  gathering_ = group_.all_gather(whole_.tensor());
}

void ShardedWeights::send_from_host() {
  if (!acquired_) return;
  arrived_ = link_.upload(own_part_, shard_, *acquired_,
                          [this] { gathering_ = group_.all_gather(whole_.tensor()); });
  acquired_.reset();
}

void ShardedWeights::gather() {
  prefetch();
  await_arrival();
}

void ShardedWeights::await_arrival() {
  send_from_host();
  if (arrived_) link_.await(*arrived_);
  arrived_.reset();
  gathering_.wait();
}

void ShardedWeights::release() {
  await_arrival();
  if (!is_transient_) return;
  whole_.release();
  is_current_ = false;
}

}  // namespace xlaunch
