#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/comm/group.h"
#include "runtime/engine/host_link.h"
#include "runtime/job/plan/layout.h"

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

// A flat buffer of weights that the ranks of a group hold a shard each of, and gather to compute.
// The policy decides how long the whole lives, and where the shard does. Gathering is collective.
class ShardedWeights {
 public:
  // whole() has memory until the first release(), so that views of it can be made. The shard
  // starts as zeros; it can have a `shard_type` of its own only if the whole is transient.
  ShardedWeights(int64_t size, at::ScalarType type, at::ScalarType shard_type, Group& group,
                 const ShardPolicy& policy, HostLink& link);

  // The ranks that hold a shard each.
  Group& group() const { return group_; }
  const at::Tensor& whole() const { return whole_.tensor(); }
  const at::Tensor& shard() const { return shard_; }
  // Says that shard() has been written to. The next gather brings the new weights.
  void mark_changed() { is_current_ = false; }

  // Starts bringing the whole weights, unless they are here or on their way.
  void prefetch();
  // A shard on the host travels only now, as that keeps the host busy: call it once the work that
  // should run meanwhile is queued.
  void send_from_host();
  void gather();
  void release();

  bool is_transient() const { return is_transient_; }
  // Gives a transient whole memory until release(), for a caller that fills it without its peers.
  void acquire() { whole_.acquire(); }

 private:
  void await_arrival();

  Group& group_;
  HostLink& link_;
  bool is_transient_;
  bool is_offloaded_;
  FlatBuffer whole_;
  at::Tensor own_part_;
  // own_part_ itself, unless the whole is transient.
  at::Tensor shard_;
  bool is_current_ = false;
  // From when on the whole's memory may be written, while the shard has yet to be sent.
  std::optional<c10::Event> acquired_;
  std::optional<c10::Event> arrived_;
  Pending gathering_;
};

}  // namespace xlaunch
