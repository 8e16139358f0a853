#include "runtime/telemetry/records.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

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

std::span<const Activity> stored_activities(bool is_of_script) {
  if (is_of_script) return script_activities;
  return activities;
}

Json script_start_record(const Start& start) {
  return {{"kind", "start"},
          {"format_version", script_history_version},
          {"time", rounded(start.time, 1e3)},
          {"step", start.step},
          {"job_id", start.job_id},
          {"attempt", start.attempt},
          {"script", start.script},
          {"leader", start.leader},
          {"nodes", start.nodes},
          {"hosts", start.hosts}};
}

void read_training(const Json& record, Start& start) {
  start.total_steps = count(record.at("total_steps"));
  start.source = record.value("source", "");
  if (record.contains("state_time")) start.state_time = quantity(record.at("state_time"));
  start.model = record.at("model");
  start.trained_parameters = count(record.at("trained_parameters"));
  start.data = record.at("data");
  start.device = record.at("device");
  start.strategy = record.at("strategy");
  start.shard_size = count(record.at("dp_shard_size"));
  start.tensor_size = count(record.at("tp_size"));
  if (record.contains("ep_size")) start.expert_size = count(record.at("ep_size"));
  if (record.contains("cp_size")) start.context_size = count(record.at("cp_size"));
  start.precision = record.at("precision");
  start.recomputes = record.at("gradient_checkpointing");
  start.global_batch_size = count(record.at("global_batch_size"));
  start.planned_bytes = count(record.at("planned_memory_bytes"));
  for (const auto& [name, bytes] : record.at("planned_parts").items()) {
    start.planned_parts.emplace_back(name, count(bytes));
  }
}

}  // namespace

Json to_record(const Start& start) {
  if (start.is_script()) return script_start_record(start);
  Json parts = Json::object();
  for (const auto& [name, bytes] : start.planned_parts) parts[name] = bytes;
  return {{"kind", "start"},
          {"format_version", history_version},
          {"time", rounded(start.time, 1e3)},
          {"step", start.step},
          {"total_steps", start.total_steps},
          {"job_id", start.job_id},
          {"attempt", start.attempt},
          {"source", start.source},
          {"state_time", rounded(start.state_time, 1e3)},
          {"model", start.model},
          {"trained_parameters", start.trained_parameters},
          {"data", start.data},
          {"device", start.device},
          {"strategy", start.strategy},
          {"dp_shard_size", start.shard_size},
          {"tp_size", start.tensor_size},
          {"ep_size", start.expert_size},
          {"cp_size", start.context_size},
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
              .job_id = record.at("job_id"),
              .attempt = count(record.at("attempt")),
              .hosts = record.at("hosts"),
              .nodes = std::max<int64_t>(count(record.at("nodes")), 1),
              .script = record.value("script", ""),
              .leader = record.value("leader", "")};
  if (!start.is_script()) read_training(record, start);
  if (start.hosts.empty()) fail("there are no ranks");
  return start;
}

Json to_record(const FirstStep& first) {
  return {{"kind", "first_step"}, {"time", rounded(first.time, 1e3)}, {"device", first.device}};
}

FirstStep read_first_step(const Json& record) {
  return {quantity(record.at("time")), record.at("device")};
}

Json to_record(const Sample& sample) {
  const bool is_of_script = sample.times().is_of_script();
  Json ranks = Json::object();
  Json seconds = Json::object();
  for (const RankSample& rank : sample.ranks) {
    ranks["tokens"].push_back(std::llround(rank.tokens));
    if (is_of_script) ranks["samples"].push_back(rounded(rank.samples, 1e2));
    ranks["utilization"].push_back(rounded(rank.utilization.value_or(Sample::unknown), 1e3));
    ranks["host_bytes"].push_back(rank.host_bytes);
    ranks["peak_host_bytes"].push_back(rank.peak_host_bytes);
    ranks["peak_device_bytes"].push_back(rank.peak_device_bytes);
    for (const Activity activity : stored_activities(is_of_script)) {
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
  const bool is_of_script = ranks.contains("samples");
  sample.ranks.resize(ranks.at("tokens").size());
  for (size_t i = 0; i < sample.ranks.size(); ++i) {
    RankSample& rank = sample.ranks[i];
    rank.tokens = quantity(ranks.at("tokens").at(i));
    if (is_of_script) rank.samples = quantity(ranks.at("samples").at(i));
    sample.samples += rank.samples;
    if (const Json& busy = ranks.at("utilization").at(i); !busy.is_null()) {
      rank.utilization = std::min(quantity(busy), 1.0);
    }
    rank.host_bytes = count(ranks.at("host_bytes").at(i));
    rank.peak_host_bytes = count(ranks.at("peak_host_bytes").at(i));
    rank.peak_device_bytes = count(ranks.at("peak_device_bytes").at(i));
    for (const Activity activity : stored_activities(is_of_script)) {
      rank.seconds[activity] = quantity(ranks.at("seconds").at(name_of(activity)).at(i));
    }
  }
  return sample;
}

Json to_record(const SlowRank& slow) {
  Json record{{"kind", "slow_rank"},
              {"step", slow.step},
              {"rank", slow.rank},
              {"ratio", rounded(slow.ratio, 1e3)}};
  if (slow.activity) record["phase"] = name_of(*slow.activity);
  return record;
}

SlowRank read_slow_rank(const Json& record) {
  SlowRank slow{count(record.at("rank")), quantity(record.at("ratio")), count(record.at("step"))};
  for (const Activity activity : script_activities) {
    if (record.value("phase", "") == name_of(activity)) slow.activity = activity;
  }
  return slow;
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
