#include "runtime/comm/shared_memory.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <future>
#include <mutex>
#include <optional>
#include <thread>

#include "env/base/error.h"
#include "env/worker/span.h"
#include "runtime/job/settings/setting.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace {

class Background final : public Transport {
 public:
  Background(std::unique_ptr<Transport> transport, Segment& segment)
      : transport_(std::move(transport)), segment_(segment) {}
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  ~Background() override {
    if (std::uncaught_exceptions() > 0) segment_.abandon();
    {
      const std::scoped_lock lock(mutex_);
      is_closing_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }

  Completion all_reduce(const at::Tensor& buffer, Reduction reduction) override {
    return enqueue([=, this] { return transport_->all_reduce(buffer, reduction); });
  }

  Completion all_gather(const at::Tensor& buffer) override {
    return enqueue([=, this] { return transport_->all_gather(buffer); });
  }

  Completion reduce_scatter(const at::Tensor& buffer) override {
    return enqueue([=, this] { return transport_->reduce_scatter(buffer); });
  }

  Completion all_to_all(const Parcels& arrived, const Parcels& sent) override {
    return enqueue([=, this] { return transport_->all_to_all(arrived, sent); });
  }

 private:
  struct Job {
    std::function<Completion()> collective;
    // A failed job ends the wait for this by its own end.
    std::promise<void> begun_by_all;
    std::promise<void> done;
  };

  Completion enqueue(std::function<Completion()> collective) {
    Job job{.collective = std::move(collective)};
    const std::shared_future<void> begun_by_all = job.begun_by_all.get_future();
    const std::shared_future<void> done = job.done.get_future();
    {
      const std::scoped_lock lock(mutex_);
      jobs_.push_back(std::move(job));
    }
    changed_.notify_one();
    return [begun_by_all, done] {
      {
        const Span span(Activity::waiting);
        begun_by_all.wait();
      }
      done.get();
    };
  }

  std::optional<Job> next_job() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_closing_ || !jobs_.empty(); });
    if (jobs_.empty()) return std::nullopt;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    return job;
  }

  void serve() {
    // In this mode alone may any tensor be changed in place, whatever mode made it.
    const c10::InferenceMode mode;
    // After one failure the ranks are out of step, so every later collective fails with it.
    std::exception_ptr failure;
    while (std::optional<Job> job = next_job()) {
      try {
        if (!failure) {
          segment_.meet();
          job->begun_by_all.set_value();
          if (const Completion rest = job->collective()) rest();
        }
      } catch (...) {
        failure = std::current_exception();
      }
      // The buffer is let go first, so that it is the waiting thread's to free.
      job->collective = nullptr;
      failure ? job->done.set_exception(failure) : job->done.set_value();
    }
  }

  std::unique_ptr<Transport> transport_;
  Segment& segment_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  bool is_closing_ = false;
  std::thread thread_{[this] { serve(); }};
};

// Small enough that a peer finds the data in the last-level cache.
constexpr int64_t slot_bytes = 1 << 20;

// Data passes through in rounds: each rank writes its slot, all meet, each reads the others'.
// Rounds alternate between two sets of slots, so one meeting a round is enough.
// A collective completes within the call.
class SharedMemory final : public Transport {
 public:
  SharedMemory(std::unique_ptr<Segment> segment, int64_t rank, int64_t size)
      : segment_(std::move(segment)), rank_(rank), size_(size) {}

  Completion all_reduce(const at::Tensor& buffer, Reduction reduction) override {
    reduce_parts(buffer, reduction);
    return all_gather(buffer);
  }

  Completion reduce_scatter(const at::Tensor& buffer) override {
    reduce_parts(buffer, Reduction::sum);
    return {};
  }

  Completion all_gather(const at::Tensor& buffer) override {
    const int64_t step = slot_bytes / buffer.element_size();
    for (int64_t start = 0; start < divide_up(buffer.numel(), size_); start += step, ++round_) {
      const at::Tensor own = piece(buffer, rank_, start, step);
      slot(rank_, 0, own).copy_(own);
      segment_->meet();
      for (int64_t peer = 0; peer < size_; ++peer) {
        if (peer == rank_) continue;
        const at::Tensor theirs = piece(buffer, peer, start, step);
        theirs.copy_(slot(peer, 0, theirs));
      }
    }
    return {};
  }

  // A rank's slot has a section for each peer. No rank knows how much the others exchange, so each
  // says in its own section, which carries no data, whether it needs another round.
  Completion all_to_all(const Parcels& arrived, const Parcels& sent) override {
    const int64_t section = slot_bytes / size_;
    const auto has_more = [&](int64_t rank) -> std::byte& { return slot_of(rank)[rank * section]; };
    bool goes_on = true;
    for (int64_t start = 0; goes_on; start += section, ++round_) {
      has_more(rank_) = std::byte{0};
      for (int64_t peer = 0; peer < size_; ++peer) {
        if (!sent[peer].defined()) continue;
        const at::Tensor bytes = sent[peer].view(at::kByte);
        const at::Tensor theirs = bytes.slice(0, start, start + section);
        slot(rank_, peer * section, theirs).copy_(theirs);
        if (bytes.numel() > start + section) has_more(rank_) = std::byte{1};
      }
      segment_->meet();
      goes_on = false;
      for (int64_t peer = 0; peer < size_; ++peer) {
        goes_on = goes_on || has_more(peer) != std::byte{0};
        if (!arrived[peer].defined()) continue;
        const at::Tensor own = arrived[peer].view(at::kByte).slice(0, start, start + section);
        own.copy_(slot(peer, rank_ * section, own));
      }
    }
    return {};
  }

 private:
  // Up to `count` elements of a rank's part, from `start`. Parts may differ in size by one.
  at::Tensor piece(const at::Tensor& buffer, int64_t rank, int64_t start, int64_t count) const {
    const int64_t end = cut(buffer.numel(), rank + 1, size_);
    const int64_t begin = std::min(cut(buffer.numel(), rank, size_) + start, end);
    return buffer.narrow(0, begin, std::min(count, end - begin));
  }

  // The memory that a rank writes to in this round.
  std::byte* slot_of(int64_t rank) const {
    return segment_->data() + (round_ % 2 * size_ + rank) * slot_bytes;
  }

  // Room for `like` in a rank's slot, from element `start`.
  at::Tensor slot(int64_t rank, int64_t start, const at::Tensor& like) const {
    return at::from_blob(slot_of(rank) + start * like.element_size(), {like.numel()},
                         like.options());
  }

  void reduce_parts(const at::Tensor& buffer, Reduction reduction) {
    const int64_t step = slot_bytes / buffer.element_size() / size_;
    for (int64_t start = 0; start < divide_up(buffer.numel(), size_); start += step, ++round_) {
      for (int64_t peer = 0; peer < size_; ++peer) {
        if (peer == rank_) continue;
        const at::Tensor theirs = piece(buffer, peer, start, step);
        slot(rank_, peer * step, theirs).copy_(theirs);
      }
      segment_->meet();
      combine_into(piece(buffer, rank_, start, step), rank_ * step, reduction);
    }
  }

  void combine_into(const at::Tensor& own, int64_t start, Reduction reduction) const {
    const auto term = [&](int64_t rank) { return rank == rank_ ? own : slot(rank, start, own); };
    const auto combine = [&](const at::Tensor& total, const at::Tensor& next) {
      reduction == Reduction::sum ? total.add_(next) : total.clamp_min_(next);
    };
    // Two terms commute and round once, so they need no wider total.
    if (size_ == 2) return combine(own, term(1 - rank_));
    const bool is_narrow = at::isReducedFloatingType(own.scalar_type());
    const at::Tensor total =
        term(0).to(is_narrow ? at::kFloat : own.scalar_type(), false, /*copy=*/true);
    for (int64_t rank = 1; rank < size_; ++rank) combine(total, term(rank));
    own.copy_(total);
  }

  std::unique_ptr<Segment> segment_;
  int64_t rank_;
  int64_t size_;
  int64_t round_ = 0;
};

}  // namespace

std::unique_ptr<Transport> run_in_background(std::unique_ptr<Transport> transport,
                                             Segment& segment) {
  return std::make_unique<Background>(std::move(transport), segment);
}

std::unique_ptr<Transport> connect_shared_memory(Group& bootstrap,
                                                 std::chrono::milliseconds timeout, Copier copier) {
  const Segment::Options options{bootstrap.rank(), bootstrap.size(),
                                 2 * bootstrap.size() * slot_bytes, timeout};
  std::unique_ptr<Segment> segment;
  try {
    const std::string address = bootstrap.from_first([&] {
      segment = Segment::create(options);
      return segment->address();
    });
    bootstrap.together([&] {
      if (!segment) segment = Segment::attach(address, options);
      return std::string();
    });
  } catch (const PeerError&) {
    throw;
  } catch (const std::runtime_error& error) {
    if (bootstrap.rank() == 0) {
      notice("local ranks use Gloo, which is slower than shared memory: {}", error.what());
    }
    return nullptr;
  }
  Segment& kept = *segment;
  auto shared =
      std::make_unique<SharedMemory>(std::move(segment), bootstrap.rank(), bootstrap.size());
  if (copier == Copier::caller) return shared;
  return run_in_background(std::move(shared), kept);
}

Group prefer_shared_memory(Group group, std::chrono::milliseconds timeout, bool overlaps,
                           Heartbeat* heartbeat) {
  if (group.size() == 1 || !is_left_on("XLAUNCH_SHARED_MEMORY")) return group;
  // Several threads copy sooner together than one could beside them.
  const Copier copier =
      overlaps && at::get_num_threads() == 1 ? Copier::background : Copier::caller;
  auto shared = connect_shared_memory(group, timeout, copier);
  if (!shared) return group;
  return {group.rank(), group.size(), std::move(shared), heartbeat};
}

}  // namespace xlaunch
