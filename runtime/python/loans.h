#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

namespace xlaunch {

// Whole copies of sharded tensors that a script has asked for. It may write to one, as it would to
// the tensor itself. That copy then stands for the tensor on this rank, until its owner adopts it.
// The others are forgotten once the script holds no view of them.
class Loans {
 public:
  // The tensor's copy on `device`, which `fetch` makes if there is none. A `pinned` one stays until
  // the next call of a forget function, for a script that has only its address.
  at::Tensor lend(int64_t tensor, c10::Device device, bool pinned,
                  const std::function<at::Tensor()>& fetch);
  // As if the script had written `whole` over the tensor.
  void overwrite(int64_t tensor, at::Tensor whole);

  // Undefined if the script has not written to the tensor.
  at::Tensor written(int64_t tensor) const;
  bool has_written() const;
  // Hands each written copy to `adopt`. They count as unwritten from then on.
  void settle(const std::function<void(int64_t tensor, const at::Tensor& whole)>& adopt);

  void forget_unused();
  // For when the tensors have changed.
  void forget(int64_t tensor);
  void forget_all() { loans_.clear(); }

 private:
  struct Loan {
    bool is_written() const { return whole._version() != clean_version; }
    bool is_in_use() const { return is_written() || whole.storage().use_count() > 1; }

    at::Tensor whole;
    // Autograd's count of the writes to `whole` and its views, when it equalled the tensor.
    int64_t clean_version = -1;
    bool is_pinned = false;
  };

  // By the tensor, and whether the copy is on the host.
  std::map<std::pair<int64_t, bool>, Loan> loans_;
};

}  // namespace xlaunch
