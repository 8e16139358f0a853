#include "runtime/telemetry/records.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "runtime/telemetry/run_files.h"

namespace xlaunch {

namespace {

constexpr std::array<std::string_view, 3> stage_names{"running", "restarting", "ended"};
// No count, size or duration comes near this, and sums of such numbers still fit an integer.
constexpr double largest_quantity = 1e15;

// Most of a line's bytes would be digits that mean nothing.
double rounded(double value, double per_unit) {
  return std::round(value * per_unit) / per_unit;
}

double quantity(const Json& value) {
  const double number = value.get<double>();
  if (!(number >= 0 && number <= largest_quantity)) fail("{} is out of range", number);
  return number;
}

int64_t count(const Json& value) {
  return static_cast<int64_t>(quantity(value));
}

double number_or_unknown(const Json& value) {
  return value.is_null() ? Sample::unknown : value.get<double>();
}

}  // namespace

Json to_record(const Start& start) {
  Json parts = Json::object();
  for (const auto& [name, bytes] : start.planned_parts) parts[name] = bytes;
  return {{"kind", "start"},
          {"format_version", history_version},
          {"time", rounded(start.time, 1e3)},
          {"step", start.step},
          {"total_steps", start.total_steps},
          {"job_id", start.job_id},
          {"attempt", start.attempt},
          {"model", start.model},
          {"trained_parameters", start.trained_parameters},
          {"data", start.data},
          {"device", start.device},
          {"strategy", start.strategy},
          {"dp_shard_size", start.shard_size},
          {"tp_size", start.tensor_size},
          {"precision", start.precision},
          {"gradient_checkpointing", start.recomputes},
          {"global_batch_size", start.global_batch_size},
          {"planned_memory_bytes", start.planned_bytes},
          {"planned_parts", parts},
          {"nodes", start.nodes},
          {"hosts", start.hosts}};
}

Start read_start(const Json& record) {
  Start start{.time = quantity(record.at("time")),
              .step = count(record.at("step")),
              .total_steps = count(record.at("total_steps")),
              .job_id = record.at("job_id"),
              .attempt = count(record.at("attempt")),
              .model = record.at("model"),
              .trained_parameters = count(record.at("trained_parameters")),
              .data = record.at("data"),
              .device = record.at("device"),
              .strategy = record.at("strategy"),
              .shard_size = count(record.at("dp_shard_size")),
              .tensor_size = count(record.at("tp_size")),
              .precision = record.at("precision"),
              .recomputes = record.at("gradient_checkpointing"),
              .global_batch_size = count(record.at("global_batch_size")),
              .planned_bytes = count(record.at("planned_memory_bytes")),
              .hosts = record.at("hosts"),
              .nodes = std::max<int64_t>(count(record.at("nodes")), 1)};
  for (const auto& [name, bytes] : record.at("planned_parts").items()) {
    start.planned_parts.emplace_back(name, count(bytes));
  }
  if (start.hosts.empty()) fail("there are no ranks");
  return start;
}

Json to_record(const Sample& sample) {
  Json ranks = Json::object();
  Json seconds = Json::object();
  for (const RankSample& rank : sample.ranks) {
    ranks["tokens"].push_back(std::llround(rank.tokens));
    ranks["utilization"].push_back(rounded(rank.utilization.value_or(Sample::unknown), 1e3));
    ranks["host_bytes"].push_back(rank.host_bytes);
    ranks["peak_host_bytes"].push_back(rank.peak_host_bytes);
    ranks["peak_device_bytes"].push_back(rank.peak_device_bytes);
    for (const Activity activity : activities) {
      seconds[name_of(activity)].push_back(rounded(rank.seconds[activity], 1e6));
    }
  }
  ranks["seconds"] = std::move(seconds);
  return {{"kind", "sample"},
          {"time", rounded(sample.time, 1e3)},
          {"step", sample.step},
          {"updates", sample.updates},
          {"seconds", rounded(sample.seconds, 1e6)},
          {"tokens", std::llround(sample.tokens)},
          {"loss", sample.loss},
          {"learning_rate", sample.learning_rate},
          {"ranks", std::move(ranks)}};
}

Sample read_sample(const Json& record) {
  Sample sample{.step = count(record.at("step")),
                .time = quantity(record.at("time")),
                .learning_rate = number_or_unknown(record.at("learning_rate")),
                .updates = count(record.at("updates")),
                .seconds = quantity(record.at("seconds")),
                .tokens = quantity(record.at("tokens")),
                .loss = number_or_unknown(record.at("loss"))};
  const Json& ranks = record.at("ranks");
  sample.ranks.resize(ranks.at("tokens").size());
  for (size_t i = 0; i < sample.ranks.size(); ++i) {
    RankSample& rank = sample.ranks[i];
    rank.tokens = quantity(ranks.at("tokens").at(i));
    if (const Json& busy = ranks.at("utilization").at(i); !busy.is_null()) {
      rank.utilization = std::min(quantity(busy), 1.0);
    }
    rank.host_bytes = count(ranks.at("host_bytes").at(i));
    rank.peak_host_bytes = count(ranks.at("peak_host_bytes").at(i));
    rank.peak_device_bytes = count(ranks.at("peak_device_bytes").at(i));
    for (const Activity activity : activities) {
      rank.seconds[activity] = quantity(ranks.at("seconds").at(name_of(activity)).at(i));
    }
  }
  return sample;
}

Json to_record(const SlowRank& slow) {
  return {{"kind", "slow_rank"},
          {"step", slow.step},
          {"rank", slow.rank},
          {"ratio", rounded(slow.ratio, 1e3)}};
}

SlowRank read_slow_rank(const Json& record) {
  return {count(record.at("rank")), quantity(record.at("ratio")), count(record.at("step"))};
}

Json to_record(const LauncherNote& note) {
  return {{"format_version", history_version},
          {"time", rounded(note.time, 1e3)},
          {"job_id", note.job_id},
          {"attempt", note.attempt},
          {"stage", stage_names.at(static_cast<size_t>(note.stage))},
          {"status", note.status},
          {"text", note.text}};
}

LauncherNote read_launcher_note(const Json& record) {
  const auto* stage = std::ranges::find(stage_names, record.at("stage").get<std::string>());
  if (stage == stage_names.end()) fail("the stage is unknown");
  return {.time = quantity(record.at("time")),
          .job_id = record.at("job_id"),
          .attempt = count(record.at("attempt")),
          .stage = static_cast<LauncherNote::Stage>(stage - stage_names.begin()),
          .status = static_cast<int>(count(record.at("status"))),
          .text = record.at("text")};
}

std::string to_line(const Json& record) {
  return record.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace xlaunch
