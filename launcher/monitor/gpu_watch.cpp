#include "launcher/monitor/gpu_watch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "env/base/text.h"
#include "env/machine/gpus.h"

namespace xlaunch {
namespace {

constexpr Seconds poll_interval{0.002};
constexpr Seconds driver_patience{10};
// A driver takes seconds to clear the memory of a large process, and may do so after its exit.
constexpr Seconds memory_patience{30};
constexpr Seconds memory_interval{0.1};
constexpr Seconds quiet_wait{0.5};
constexpr int64_t memory_slack_bytes = int64_t{256} << 20;

std::string_view explain_xid(int xid) {
  switch (xid) {
    case 13:
    case 31:
    case 43: return "a kernel faulted, most often through a bug of the program";
    case 48:
    case 94:
    case 95: return "an uncorrected ECC error; have the card reset";
    case 63:
    case 64: return "it is setting faulty memory aside; have the card reset";
    case 74: return "an NVLink error; have the links checked";
    case 79: return "it has fallen off the bus; the machine needs a reboot";
    case 119:
    case 120: return "its firmware does not answer; have the card reset";
    default: return "see NVIDIA's catalogue of Xid errors";
  }
}

// What `gpu` has become. A card that has failed may have lost its UUID, or its place in the list.
Gpu find_again(const GpuSurvey& survey, Gpu gpu) {
  const std::vector<Gpu>& list = gpu.is_instance ? survey.instances : survey.cards;
  const auto same = std::ranges::find(list, gpu.uuid, &Gpu::uuid);
  if (!gpu.uuid.empty() && same != list.end()) return *same;
  const auto card = std::ranges::find(survey.cards, gpu.index, &Gpu::index);
  if (gpu.uuid.empty() && card != survey.cards.end()) return *card;
  gpu.fault = card != survey.cards.end() && card->uuid.empty() ? card->fault : "has disappeared";
  return gpu;
}

}  // namespace

// Shared with a thread that may outlive the watch. A set, because an error can come in floods.
struct GpuWatch::Errors {
  std::mutex mutex;
  std::set<std::string> sentences;
};

GpuWatch::GpuWatch(Loop& loop, const std::vector<std::string>& entries, Announce announce)
    : timer_(loop), announce_(std::move(announce)), errors_(std::make_shared<Errors>()) {
  std::vector<Gpu> cards;
  for (const std::string& entry : entries) {
    const Gpu* gpu = find_gpu(installed_gpus(), entry);
    if (gpu == nullptr) continue;
    gpus_.push_back(*gpu);
    cards.push_back(installed_gpus().cards.at(gpu->index));
  }
  if (cards.empty() || !installed_gpus().error.empty()) return;
  std::thread([cards = std::move(cards), errors = errors_] {
    listen_for_xids(cards, [&](const Gpu& card, int xid) {
      // The driver clearing up after a process that was killed.
      if (xid == 45) return;
      const std::lock_guard lock(errors->mutex);
      errors->sentences.insert(
          fmt::format("{} reports Xid {}: {}", card.label(), xid, explain_xid(xid)));
    });
  }).detach();
}

void GpuWatch::check(Verdict verdict) {
  verdict_ = std::move(verdict);
  if (gpus_.empty()) return conclude("");
  // A library that failed in a child could take this process with it.
  if (!installed_gpus().error.empty()) return judge(installed_gpus());
  announce_errors();
  check_start_ = steady_now();
  has_announced_wait_ = false;
  ask();
}

bool GpuWatch::cancel() {
  timer_.cancel();
  return std::exchange(verdict_, nullptr) != nullptr;
}

void GpuWatch::announce_errors() {
  std::set<std::string> sentences;
  {
    const std::lock_guard lock(errors_->mutex);
    sentences.swap(errors_->sentences);
  }
  for (const std::string& sentence : sentences) announce_(sentence);
}

void GpuWatch::ask() {
  std::packaged_task<GpuSurvey()> question([] { return ask_nvml(Links::left_out); });
  answer_ = question.get_future();
  question_start_ = steady_now();
  std::thread(std::move(question)).detach();
  await_answer();
}

void GpuWatch::await_answer() {
  timer_.start(poll_interval, [this] {
    if (answer_.wait_for(Seconds(0)) == std::future_status::ready) return judge(answer_.get());
    if (steady_now() - question_start_ < driver_patience) return await_answer();
    judge({.error = "no answer within " + format_duration(driver_patience)});
  });
}

void GpuWatch::judge(const GpuSurvey& survey) {
  if (!survey.error.empty()) {
    announce_once(fmt::format("cannot check the GPUs, and starting anyway: {}", survey.error));
    return conclude("");
  }
  std::vector<Gpu> gpus;
  std::vector<std::string> faults;
  for (const Gpu& known : gpus_) {
    const Gpu& gpu = gpus.emplace_back(find_again(survey, known));
    if (!gpu.fault.empty()) faults.push_back(fmt::format("{} {}", gpu.label(), gpu.fault));
    if (!gpu.weakness.empty()) {
      announce_once(fmt::format("{} {}; have it checked", gpu.label(), gpu.weakness));
    }
  }
  if (!faults.empty()) return conclude(fmt::format("{}", fmt::join(faults, ", and ")));

  const std::vector<Gpu> held = still_held(gpus);
  const Seconds waited = steady_now() - check_start_;
  if (!held.empty() && waited < memory_patience) {
    if (waited > quiet_wait && !std::exchange(has_announced_wait_, true)) {
      announce_(fmt::format("waiting up to {} for memory to be freed: {} has {}",
                            format_duration(memory_patience), held.front().label(),
                            describe_use(held.front())));
    }
    return timer_.start(memory_interval, [this] { ask(); });
  }
  for (const Gpu& gpu : free_bytes_.empty() ? gpus : held) {
    if (is_in_use(gpu)) announce_(fmt::format("{} already has {}", gpu.label(), describe_use(gpu)));
  }
  for (const Gpu& gpu : gpus) free_bytes_[gpu.uuid] = gpu.free_bytes;
  conclude("");
}

std::vector<Gpu> GpuWatch::still_held(const std::vector<Gpu>& gpus) const {
  std::vector<Gpu> held;
  std::ranges::copy_if(gpus, std::back_inserter(held), [&](const Gpu& gpu) {
    const auto before = free_bytes_.find(gpu.uuid);
    return before != free_bytes_.end() && gpu.free_bytes >= 0 &&
           gpu.free_bytes < before->second - memory_slack_bytes;
  });
  return held;
}

void GpuWatch::announce_once(const std::string& text) {
  if (announced_.insert(text).second) announce_(text);
}

void GpuWatch::conclude(const std::string& faults) {
  std::exchange(verdict_, nullptr)(faults);
}

}  // namespace xlaunch
