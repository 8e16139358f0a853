#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <compare>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>

#include "env/base/seconds.h"
#include "xlaunch/backend.h"

namespace xlaunch {

// Lets a rank read the pieces of state that other ranks hold, without their scripts taking part.
//
// Scripts that were written for DDP save, log and generate on one rank alone, where a collective
// would hang. So a thread of each rank answers for its pieces. Those change only between two
// collectives of all ranks, so a reader never sees a change under way.
//
// A depot is never destroyed, since its thread cannot be woken.
class Depot {
 public:
  // Shelf 0 holds a model's weights; the others hold one kind of an optimizer's state each.
  struct Key {
    int64_t model = 0;
    int64_t shelf = 0;
    int64_t tensor = 0;

    auto operator<=>(const Key&) const = default;
  };

  // `backend` is a Gloo group of all ranks that nothing else uses, or null for one rank alone.
  explicit Depot(c10::intrusive_ptr<c10d::Backend> backend);

  // Keeps the flat tensor itself, so later changes to it show.
  void put(const Key& key, at::Tensor piece);
  // What `rank` has put there. Another rank's piece arrives on the host.
  at::Tensor get(int64_t rank, const Key& key, at::ScalarType type);

  // Whether all ranks have called this for `model` at one time. Each of them gets the same answer;
  // a rank that has waited in vain for `patience` goes on alone.
  bool meet(int64_t model, Seconds patience);

  // This rank needs the model no more. Its pieces go once all ranks have said so.
  void leave(int64_t model);
  // Returns once every other rank has called this too, or is gone.
  void close();

 private:
  enum class Verb : int64_t { get, attend, withdraw, leave, has_closed };

  // Has `rank` answer, and returns the answer. A piece that follows it goes to `piece`.
  int64_t ask(int64_t rank, Verb verb, const Key& key, at::Tensor* piece = nullptr);
  int64_t answer(int64_t asker, Verb verb, const Key& key, at::Tensor& piece);
  void serve_one();
  void send(int64_t rank, int tag, const at::Tensor& tensor);
  void receive(int64_t rank, int tag, const at::Tensor& tensor);

  c10::intrusive_ptr<c10d::Backend> backend_;
  int64_t rank_ = 0;
  int64_t size_ = 1;
  // Held from a question to its answer.
  std::mutex asking_;
  std::atomic<bool> has_closed_ = false;

  // Guards the rest.
  std::mutex mutex_;
  std::map<Key, at::Tensor> pieces_;
  std::map<int64_t, int64_t> leavers_by_model_;
  // On rank 0: who waits for a meeting, and who has yet to hear that theirs is complete.
  std::map<int64_t, std::set<int64_t>> waiting_by_model_;
  std::set<int64_t> called_;
};

}  // namespace xlaunch
