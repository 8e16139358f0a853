#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "env/machine/nvml.h"
#include "env/net/loop.h"

namespace xlaunch {

// Looks after the workers' GPUs: their health before each attempt, the memory that the last attempt
// still holds, and Xid errors. The driver is only ever called from other threads, so one that hangs
// cannot keep a signal from stopping the job.
class GpuWatch {
 public:
  using Announce = std::function<void(const std::string&)>;
  // Gets the GPUs' faults as a sentence, which is empty if all can work.
  using Verdict = std::function<void(const std::string&)>;

  // `entries` are as in CUDA_VISIBLE_DEVICES. With none, it does nothing and answers at once.
  GpuWatch(Loop& loop, const std::vector<std::string>& entries, Announce announce);

  void check(Verdict verdict);
  // Drops the check in hand, and returns whether there was one.
  bool cancel();
  // Tells of the Xid errors since the last call.
  void announce_errors();

 private:
  struct Errors;

  void ask();
  void await_answer();
  void judge(const GpuSurvey& survey);
  // The GPUs that hold more memory than before the last attempt.
  std::vector<Gpu> still_held(const std::vector<Gpu>& gpus) const;
  void announce_once(const std::string& text);
  void conclude(const std::string& faults);

  Timer timer_;
  Announce announce_;
  // The GPUs as they were at launch.
  std::vector<Gpu> gpus_;
  std::shared_ptr<Errors> errors_;
  std::set<std::string> announced_;
  // Each GPU's free memory before the last attempt, by UUID.
  std::map<std::string, int64_t> free_bytes_;

  // The state of the check that is under way.
  Verdict verdict_;
  std::future<GpuSurvey> answer_;
  decltype(steady_now()) check_start_;
  decltype(steady_now()) question_start_;
  bool has_announced_wait_ = false;
};

}  // namespace xlaunch
