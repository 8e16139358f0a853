#include "runtime/comm/background.h"

#include <c10/core/GradMode.h>

#include <condition_variable>
#include <deque>
#include <exception>
#include <future>
#include <mutex>
#include <optional>
#include <thread>

namespace xlaunch {

namespace {

class Background final : public Transport {
 public:
  Background(std::unique_ptr<Transport> transport, std::function<void()> interrupt)
      : transport_(std::move(transport)), interrupt_(std::move(interrupt)) {}
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  ~Background() override {
    if (std::uncaught_exceptions() > 0) interrupt_();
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

 private:
  struct Job {
    std::function<Completion()> collective;
    std::promise<void> done;
  };

  Completion enqueue(std::function<Completion()> collective) {
    Job job{.collective = std::move(collective)};
    const std::shared_future<void> done = job.done.get_future();
    {
      const std::scoped_lock lock(mutex_);
      jobs_.push_back(std::move(job));
    }
    changed_.notify_one();
    return [done] { done.get(); };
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
    const c10::NoGradGuard without_gradients;
    // After one failure the ranks are out of step, so every later collective fails with it.
    std::exception_ptr failure;
    while (std::optional<Job> job = next_job()) {
      try {
        if (!failure) {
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
  std::function<void()> interrupt_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  bool is_closing_ = false;
  std::thread thread_{[this] { serve(); }};
};

}  // namespace

std::unique_ptr<Transport> run_in_background(std::unique_ptr<Transport> transport,
                                             std::function<void()> interrupt) {
  return std::make_unique<Background>(std::move(transport), std::move(interrupt));
}

}  // namespace xlaunch
