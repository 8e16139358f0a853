#include "runtime/comm/background.h"

#include <c10/core/InferenceMode.h>

#include <condition_variable>
#include <deque>
#include <exception>
#include <future>
#include <mutex>
#include <optional>
#include <thread>

#include "env/worker/span.h"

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

}  // namespace

std::unique_ptr<Transport> run_in_background(std::unique_ptr<Transport> transport,
                                             Segment& segment) {
  return std::make_unique<Background>(std::move(transport), segment);
}

}  // namespace xlaunch
