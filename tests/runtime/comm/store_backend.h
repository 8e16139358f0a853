#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace xlaunch {

// Another device's back end, as small as one can be. It works only when it is waited for.
class StoreBackend final : public c10d::Backend {
 public:
  StoreBackend(c10::intrusive_ptr<c10d::Store> store, int rank, int size)
      : Backend(rank, size), store_(std::move(store)) {}

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<at::Tensor>& tensors,
                                           const c10d::AllreduceOptions&) override {
    return exchange(tensors[0],
                    [out = tensors[0]](const at::Tensor& all) { out.copy_(all.sum(0)); });
  }

  c10::intrusive_ptr<c10d::Work> _allgather_base(at::Tensor& whole, at::Tensor& part,
                                                 const c10d::AllgatherOptions&) override {
    return exchange(part, [whole](const at::Tensor& all) { whole.copy_(all.flatten()); });
  }

  c10::intrusive_ptr<c10d::Work> _reduce_scatter_base(at::Tensor& part, at::Tensor& whole,
                                                      const c10d::ReduceScatterOptions&) override {
    return exchange(whole, [this, part](const at::Tensor& all) {
      part.copy_(all.sum(0).view({size_, -1})[rank_]);
    });
  }

 private:
  struct Deferred final : c10d::Work {
    explicit Deferred(std::function<void()> work) : action(std::move(work)) {}
    bool wait(std::chrono::milliseconds) override {
      action();
      return true;
    }
    std::function<void()> action;
  };

  static std::string key(int round, int rank) {
    return std::to_string(round) + "/" + std::to_string(rank);
  }

  c10::intrusive_ptr<c10d::Work> exchange(const at::Tensor& own,
                                          const std::function<void(const at::Tensor&)>& use) {
    return c10::make_intrusive<Deferred>([this, own, use, round = rounds_++] {
      const auto* bytes = static_cast<const uint8_t*>(own.const_data_ptr());
      store_->set(key(round, rank_), std::vector<uint8_t>(bytes, bytes + own.nbytes()));
      const at::Tensor all = own.new_empty({size_, own.numel()});
      for (int rank = 0; rank < size_; ++rank) {
        std::ranges::copy(store_->get(key(round, rank)),
                          static_cast<uint8_t*>(all[rank].data_ptr()));
      }
      use(all);
    });
  }

  c10::intrusive_ptr<c10d::Store> store_;
  int rounds_ = 0;
};

}  // namespace xlaunch
