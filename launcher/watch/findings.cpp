#include "launcher/watch/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "launcher/watch/script_findings.h"
#include "launcher/watch/wording.h"
#include "runtime/telemetry/slow_ranks.h"

namespace xlaunch {

namespace {

constexpr double notable_optimizer_share = 0.25;
constexpr double starved_utilization = 0.75;
constexpr double memory_tolerance = 1.1;
constexpr const char* larger_updates = "raise --global_batch_size";

class Examination {
 public:
  Examination(const Attempt& attempt, std::vector<Finding>& findings)
      : attempt_(attempt),
        job_(attempt.start),
        ranks_(attempt.whole.ranks),
        times_(attempt.whole.times()),
        findings_(findings) {}

  void run() {
    weigh_waiting();
    weigh(Activity::communication, "Communication", communication_remedy());
    weigh(Activity::data, "Reading data",
          "Put the cache of tokenized examples on a local disk, with XLAUNCH_CACHE_DIR.");
    weigh(Activity::offload, "Offloading",
          fmt::format("If the state fits on more GPUs, shard it instead; or {}, so that the "
                      "optimizer's state moves less often.",
                      larger_updates));
    weigh(Activity::evaluation, "Evaluation", "Raise --eval_steps, or hold out fewer examples.");
    weigh(Activity::saving, "Saving", "Raise --save_steps, or put --output_dir on a faster disk.");
    weigh(Activity::optimizer, "The optimizer",
          fmt::format("It costs the same for any batch, so {}{}.", larger_updates,
                      job_.strategy == "ddp" && ranks_.size() > 1
                          ? ", or share it among the ranks with --strategy zero1"
                          : ""),
          notable_optimizer_share);
    weigh(Activity::other, "Bookkeeping between updates",
          fmt::format("The updates are very short; {}, or --logging_steps.", larger_updates));
    weigh_shared_cores();
  }

  Finding describe_computing() const {
    std::string remedy = "Only more or faster devices would make it much quicker";
    if (job_.recomputes) {
      remedy = "If memory allows, lower --recomputed_layers: checkpointing runs those layers twice";
    } else if (job_.precision == "fp32" && job_.device != "cpu") {
      remedy = "--mixed_precision bf16 or fp16 would use the GPU's fast arithmetic";
    }
    return {"Computation limits this run, as it should",
            fmt::format("The forward pass, the backward pass and the optimizer take {} of the "
                        "time. {}.",
                        percent_text(times_.share(times_.computing())), remedy)};
  }

 private:
  double share(Activity activity) const { return times_.share(times_[activity]); }

  void weigh(Activity activity, std::string_view subject, std::string_view remedy,
             double least = notable_share) {
    const double cost = share(activity);
    if (cost < least) return;
    findings_.push_back({fmt::format("{} takes {} of the time", subject, percent_text(cost)),
                         std::string(remedy), cost});
  }

  std::string communication_remedy() const {
    const int64_t per_node = std::ssize(ranks_) / job_.nodes;
    const std::string lead =
        fmt::format("That is what computation does not hide, {}. ",
                    job_.nodes > 1 ? fmt::format("among {} nodes", job_.nodes) : "within one node");
    if (job_.tensor_size > 1) {
      return lead + "Tensor parallelism talks in every layer: lower --tp_size if the model fits.";
    }
    if (job_.expert_size > per_node) {
      return lead + "Tokens cross the network to their experts: lower --ep_size if the model fits.";
    }
    if (job_.nodes > 1 && job_.shard_size > per_node && per_node > 1) {
      return lead + fmt::format(
                        "If it fits, shard within a node only, with --dp_shard_size {}; "
                        "`xlaunch test` measures the network.",
                        per_node);
    }
    if (job_.strategy == "zero3") {
      return lead +
             "zero3 gathers the weights for every micro-batch: raise "
             "--per_device_train_batch_size, or use --strategy zero2 if it fits.";
    }
    return lead + fmt::format("Gradients cost the same for any batch, so {}{}.", larger_updates,
                              job_.nodes > 1 ? "; `xlaunch test` measures the network" : "");
  }

  void weigh_waiting() {
    const double cost = share(Activity::waiting);
    if (!attempt_.slow_ranks.empty()) {
      const SlowRank slow = std::ranges::max(attempt_.slow_ranks, {}, &SlowRank::ratio);
      const auto others = std::ssize(attempt_.slow_ranks) - 1;
      findings_.push_back(
          {fmt::format("Rank {}{} is steadily slower", slow.rank,
                       slow.rank < std::ssize(job_.hosts) ? " on " + job_.hosts[slow.rank] : ""),
           fmt::format("By step {} it needed {:.1f} times as long for a token as the others{}. "
                       "Waiting takes {} of the ranks' time. Look for {}, or leave that node out.",
                       slow.step, slow.ratio,
                       others > 0 ? fmt::format(", and so did {} more", others) : "",
                       percent_text(cost), likely_cause_of_slowness(job_)),
           std::max(cost, notable_share)});
      return;
    }
    const auto [fewest, most] = std::ranges::minmax(ranks_, {}, &RankSample::tokens);
    weigh(Activity::waiting, "Waiting for other ranks",
          most.tokens > uneven_tokens * fewest.tokens
              ? fmt::format("Their work is uneven: one got {} tokens and another {}. Give each "
                            "more examples to even out: {}, or add --packing.",
                            rate_text(most.tokens), rate_text(fewest.tokens), larger_updates)
              : fmt::format("No one rank was found steadily slower, and they got equal work in "
                            "all. To even out single updates, {}, or add --packing; and look for "
                            "other work on the nodes.",
                            larger_updates));
  }

  // A thread that waits for peers sleeps, so only the time in which it could have run counts.
  void weigh_shared_cores() {
    if (job_.device != "cpu") return;
    double used = 0;
    for (const RankSample& rank : ranks_) used += rank.utilization.value_or(1);
    used /= static_cast<double>(ranks_.size());
    const double wanted = times_.share(times_.computing());
    if (wanted < 0.5 || used >= starved_utilization * wanted) return;
    findings_.push_back(
        {"The ranks' threads often stand still",
         fmt::format("They compute for {} of the time, yet run for only {}. Other work may share "
                     "their cores, or the batch is too small to occupy them all.",
                     percent_text(wanted), percent_text(used)),
         wanted - used});
  }

  const Attempt& attempt_;
  const Start& job_;
  const std::vector<RankSample>& ranks_;
  Times times_;
  std::vector<Finding>& findings_;
};

std::optional<Finding> weigh_restarts(const Run& run) {
  const FaultAccount account = run.faults();
  const double cost = 1 - account.useful_share();
  if (!(cost >= notable_share)) return std::nullopt;
  const auto restarts = std::ranges::count_if(
      account.faults, [](const Fault& fault) { return fault.resumed_step.has_value(); });
  const bool had_snapshots = std::ranges::count(account.faults, "snapshot", &Fault::source) > 0;
  return Finding{
      fmt::format("{} cost {} of the time", count_text(restarts, "restart"), percent_text(cost)),
      fmt::format("{} passed until training went on, and {} of it was done again.{}",
                  duration_text(account.idle_seconds), duration_text(account.lost_seconds),
                  account.lost_seconds > account.idle_seconds && !had_snapshots
                      ? " Lower --save_steps to lose less."
                      : ""),
      cost};
}

std::optional<Finding> weigh_memory(const Run& run) {
  const std::vector<int64_t> peaks = run.peak_bytes_by_rank();
  if (peaks.empty() || run.job.planned_bytes <= 0) return std::nullopt;
  const auto fullest = std::ranges::max_element(peaks);
  const auto peak = static_cast<double>(*fullest);
  const auto planned = static_cast<double>(run.job.planned_bytes);
  if (peak <= memory_tolerance * planned) return std::nullopt;
  return Finding{fmt::format("Memory is {} over the plan", percent_text(peak / planned - 1)),
                 fmt::format("Rank {} reached {}, where {} was planned. Leave that much more room "
                             "when `xlaunch plan` says that a job only just fits.",
                             fullest - peaks.begin(), bytes_text(peak), bytes_text(planned))};
}

}  // namespace

std::vector<Finding> findings_of(const Run& run) {
  if (run.job.is_script()) return findings_of_script(run);
  std::vector<Finding> findings;
  if (const auto restarts = weigh_restarts(run)) findings.push_back(*restarts);
  if (const Attempt* attempt = run.measured()) {
    Examination examination(*attempt, findings);
    examination.run();
    if (findings.empty()) findings.push_back(examination.describe_computing());
  } else {
    findings.push_back({"There are no times to judge by",
                        run.attempts.empty() ? "The folder has no history of the ranks."
                                             : "No update has been completed."});
  }
  if (const auto memory = weigh_memory(run)) findings.push_back(*memory);
  std::ranges::stable_sort(findings, std::greater(), &Finding::cost);
  return findings;
}

std::vector<size_t> busiest_first(const Sample& sample) {
  std::vector<size_t> order(sample.ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t rank) { return sample.ranks[rank].seconds.computing(); });
  return order;
}

}  // namespace xlaunch
