#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "env/worker/heartbeat.h"

namespace xlaunch {

// A collective broke because another rank died or stalled; that rank is the cause, not this one.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Reduction { sum, max };

// A flat tensor for each rank of a group. It is undefined where nothing travels, and so for this
// rank itself.
using Parcels = std::vector<at::Tensor>;

// Moves bytes between the ranks of one group. Buffers are flat and worked on in place: a rank's
// part is its equal share of the buffer, in rank order.
class Transport {
 public:
  // Blocks until the collective is done, or throws PeerError. Empty if it is done already.
  using Completion = std::function<void()>;

  virtual ~Transport() = default;

  virtual Completion all_reduce(const at::Tensor& buffer, Reduction reduction) = 0;
  virtual Completion all_gather(const at::Tensor& buffer) = 0;
  // Leaves the sum in this rank's part, and anything in the others.
  virtual Completion reduce_scatter(const at::Tensor& buffer) = 0;
  // Sends sent[i] to rank i, and fills arrived[i] with what rank i sends to this one.
  virtual Completion all_to_all(const Parcels& arrived, const Parcels& sent) = 0;
};

// A collective in flight. It keeps its buffer alive, and the buffer must not be touched until
// wait() returns. Waiting twice, or on nothing, does nothing.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  Pending(Transport::Completion completion, Heartbeat* heartbeat)
      : completion_(std::move(completion)), heartbeat_(heartbeat) {}
  Pending(Pending&&) = default;
  Pending& operator=(Pending&&) = default;

  bool is_done() const { return !completion_; }
  void wait();

 private:
  Transport::Completion completion_;
  Heartbeat* heartbeat_ = nullptr;
};

// What joins the ranks of a group. It is the same on all of them.
struct GroupLinks {
  // Over a network or PCIe: how many ranks meet in each round of an exchange, neighbours first.
  // Their product is the group's size. Empty for NVLink and shared memory, which need no exchange.
  std::vector<int64_t> exchange_rounds;

  bool are_slow() const { return !exchange_rounds.empty(); }
};

// One communicator. Every method is collective: all ranks call the same ones in the same order,
// from one thread. A group of one needs no transport, so callers never branch on its size.
class Group {
 public:
  Group() = default;
  // Time spent waiting for peers shows in `heartbeat`, if there is one.
  Group(int64_t rank, int64_t size, std::unique_ptr<Transport> transport, Heartbeat* heartbeat,
        GroupLinks links = {});

  int64_t rank() const { return rank_; }
  int64_t size() const { return size_; }
  const GroupLinks& links() const { return links_; }
  // This rank's share of a flat buffer.
  at::Tensor own_part(const at::Tensor& buffer) const;

  // As in Transport.
  Pending all_reduce(const at::Tensor& buffer, Reduction reduction = Reduction::sum);
  Pending all_gather(const at::Tensor& buffer);
  Pending reduce_scatter(const at::Tensor& buffer);
  // `sent` begins with sent_rows[0] rows for rank 0, goes on with those for rank 1, and so on.
  // `arrived` is filled likewise, with arrived_rows[i] rows from rank i, which must send just so
  // many. Any count may be 0. The tensors are contiguous, of one type, and apart in memory.
  Pending all_to_all(const at::Tensor& arrived, const std::vector<int64_t>& arrived_rows,
                     const at::Tensor& sent, const std::vector<int64_t>& sent_rows);

  // The rest move host memory, and so need a group that can.
  std::vector<double> reduce_numbers(std::vector<double> numbers, Reduction reduction);
  void barrier();
  // Every rank's text, in rank order.
  std::vector<std::string> exchange(const std::string& text);
  // Runs `action` on every rank and returns all results. If it throws on any, all throw the
  // lowest such rank's error, so that nobody is left waiting.
  std::vector<std::string> together(const std::function<std::string()>& action);
  // The same with rank 0 alone running `action`.
  std::string from_first(const std::function<std::string()>& action);

 private:
  Pending start(const char* name, const at::Tensor& buffer,
                const std::function<Transport::Completion()>& collective);

  int64_t rank_ = 0;
  int64_t size_ = 1;
  std::unique_ptr<Transport> transport_;
  Heartbeat* heartbeat_ = nullptr;
  GroupLinks links_;
};

}  // namespace xlaunch
