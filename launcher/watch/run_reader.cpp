#include "launcher/watch/run_reader.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/file.h"
#include "launcher/watch/metrics_line.h"
#include "launcher/watch/run_finder.h"
#include "runtime/formats/output_folder.h"
#include "runtime/telemetry/run_files.h"

namespace xlaunch {

namespace {

constexpr int64_t most_ranks = 1 << 20;

// A damaged line is only left out, but a later format is refused: its fields may mean other things.
struct LaterFormat : Refusal {
  using Refusal::Refusal;
};

void check_version(const Json& json, const fs::path& path) {
  // Only a script's history has a second version.
  const bool is_history = path.parent_path().filename() == fs::path(samples_file).parent_path();
  const int newest = is_history ? script_history_version : 1;
  const auto version = json.find("format_version");
  if (version == json.end() || !version->is_number() || *version <= newest) return;
  throw LaterFormat(fmt::format("{}: has format version {}; upgrade xlaunch to read it",
                                path.string(), version->dump()));
}

// False if the line is damaged.
bool use_line(std::string_view line, const fs::path& path,
              const std::function<void(const Json&)>& use) {
  try {
    const Json record = parse_json(line, "");
    check_version(record, path);
    use(record);
    return true;
  } catch (const LaterFormat&) {
    throw;
  } catch (const std::exception&) {
    return false;
  }
}

// Does nothing if there is no such file, as there may not be from one moment to the next.
void use_file(Run& run, const char* name, const std::function<void(const Json&)>& use) {
  const fs::path path = run.files / name;
  if (!fs::is_regular_file(path)) return;
  try {
    const Json json = read_json_object(path);
    check_version(json, path);
    use(json);
  } catch (const LaterFormat&) {
    throw;
  } catch (const Json::exception& error) {
    const std::string_view text = error.what();
    run.damage.push_back(fmt::format("{}: is not as xlaunch writes it ({}), and is left out",
                                     path.string(), text.substr(text.find(' ') + 1)));
  } catch (const std::runtime_error& error) {
    if (fs::exists(path)) run.damage.emplace_back(error.what());
  }
}

// Takes the folder's lock for an instant. A job that starts at that instant tries again.
void try_lock(Run& run) {
  const Descriptor file(::open((run.files / ".lock").c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const int error = file && ::flock(file.get(), LOCK_SH | LOCK_NB) == 0 ? 0 : errno;
  run.is_locked = error == EWOULDBLOCK;
  run.has_locks = error == 0 || error == EWOULDBLOCK || error == ENOENT;
}

double number_in(const Json& json, const char* key) {
  return json.at(key).is_null() ? Sample::unknown : json.at(key).get<double>();
}

std::vector<std::string> nameless_hosts(const Json& json) {
  return std::vector<std::string>(std::clamp<int64_t>(json.at("world_size"), 1, most_ranks));
}

void add_sample(Attempt& attempt, const Sample& sample) {
  if (sample.ranks.size() != attempt.start.hosts.size()) fail("it has other ranks than its start");
  const int64_t peak = std::ranges::max(sample.ranks, {}, &RankSample::peak_bytes).peak_bytes();
  attempt.stretches.push_back(
      {sample.step, sample.loss, sample.learning_rate, sample.tokens_per_second(),
       sample.per_second(static_cast<double>(sample.updates)), static_cast<double>(peak)});
  attempt.whole.extend(sample);
}

void add_record(std::vector<Attempt>& attempts, const Json& record) {
  const std::string kind = record.at("kind");
  if (kind == "start") return attempts.push_back({.start = read_start(record)});
  if (attempts.empty()) fail("it comes before any start");
  Attempt& attempt = attempts.back();
  // Later releases may add other kinds.
  if (kind == "sample") add_sample(attempt, read_sample(record));
  if (kind == "slow_rank") attempt.slow_ranks.push_back(read_slow_rank(record));
  if (kind == "first_step") {
    FirstStep first = read_first_step(record);
    attempt.first_step_time = first.time;
    attempt.start.device = std::move(first.device);
  }
  if (kind == "end") {
    attempt.ending = record.at("status");
    attempt.end_time = record.at("time").get<double>();
  }
}

}  // namespace

RunReader::RunReader(const fs::path& folder)
    : run_{.folder = folder, .files = find_run_files(folder)},
      metrics_(run_.files / metrics_file),
      samples_(run_.files / samples_file),
      notes_(run_.files / launcher_file) {}

const Run& RunReader::read() {
  run_.damage.clear();
  // Before the files: a job that has let go of the lock has written all that it will.
  try_lock(run_);
  run_.changed_time = last_change_in(run_.files);
  run_.job = {};
  read_record();
  read_summary();
  read_metrics();
  read_history();
  read_latest();
  for (const JsonLines* lines : {&metrics_, &samples_, &notes_}) {
    if (const auto damage = lines->damage()) run_.damage.push_back(*damage);
  }
  return run_;
}

void RunReader::read_metrics() {
  metrics_.read([&] { run_.logged = {}; },
                [&](std::string_view line) { return add_metrics_line(line, run_.logged); });
}

void RunReader::read_history() {
  const auto follow = [&](JsonLines& lines, const char* name, auto& kept, const auto& add) {
    lines.read([&] { kept.clear(); },
               [&](std::string_view line) { return use_line(line, run_.files / name, add); });
  };
  follow(samples_, samples_file, run_.attempts,
         [&](const Json& record) { add_record(run_.attempts, record); });
  follow(notes_, launcher_file, run_.notes,
         [&](const Json& record) { run_.notes.push_back(read_launcher_note(record)); });
  if (!run_.attempts.empty()) run_.job = run_.attempts.back().start;
}

void RunReader::read_latest() {
  run_.latest.reset();
  run_.slow_ranks_now.clear();
  use_file(run_, latest_file, [&](const Json& json) {
    if (!json.contains("sample") || json.at("start_time") != run_.job.time) return;
    Sample sample = read_sample(json.at("sample"));
    if (sample.ranks.size() == run_.job.hosts.size()) run_.latest = std::move(sample);
    for (const Json& slow : json.at("slow_ranks")) {
      run_.slow_ranks_now.push_back(read_slow_rank(slow));
    }
  });
}

void RunReader::read_record() {
  run_.settings.clear();
  use_file(run_, record_file, [&](const Json& json) {
    run_.settings = json.at("settings").get<std::map<std::string, std::string>>();
    const auto given = [&](const char* name) {
      return run_.settings.contains(name) ? run_.settings.at(name) : "";
    };
    run_.job = {.total_steps = std::max(std::strtoll(given("max_steps").c_str(), nullptr, 10), 0LL),
                .model = given("model_name_or_path"),
                .data = given("data_path"),
                .strategy = json.at("strategy"),
                .global_batch_size = json.at("global_batch_size"),
                .hosts = nameless_hosts(json)};
  });
}

void RunReader::read_summary() {
  run_.summary.reset();
  use_file(run_, summary_file, [&](const Json& json) {
    run_.job = {.step = json.at("resumed_from_step"),
                .total_steps = json.at("total_steps"),
                .model = json.at("model"),
                .trained_parameters = json.at("trained_parameters"),
                .data = json.at("data"),
                .device = json.at("device"),
                .strategy = json.at("strategy"),
                .shard_size = json.at("dp_shard_size"),
                .tensor_size = json.at("tp_size"),
                .expert_size = json.value("ep_size", int64_t{1}),
                .context_size = json.value("cp_size", int64_t{1}),
                .precision = json.at("precision"),
                .global_batch_size = json.at("global_batch_size"),
                .planned_bytes = json.at("planned_memory_bytes"),
                .hosts = nameless_hosts(json)};
    run_.summary = Run::Summary{.status = json.at("status"),
                                .step = json.at("step"),
                                .skipped_updates = json.at("skipped_updates"),
                                .train_seconds = json.at("train_seconds"),
                                .tokens_per_second = number_in(json, "tokens_per_second"),
                                .first_loss = number_in(json, "first_loss"),
                                .last_loss = number_in(json, "last_loss"),
                                .held_out_before = number_in(json, "eval_loss_before"),
                                .held_out_loss = number_in(json, "eval_loss"),
                                .held_out_overlap = json.value("held_out_overlap", int64_t{0}),
                                .peak_bytes_by_rank = json.at("peak_memory_bytes_by_rank"),
                                .time = changed_time(run_.files / summary_file)};
  });
}

}  // namespace xlaunch
