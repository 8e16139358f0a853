#include "launcher/watch/run_reader.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/file.h"
#include "launcher/watch/metrics_line.h"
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
  static_assert(history_version == 1, "run.json and summary.json have versions of their own");
  const auto version = json.find("format_version");
  if (version == json.end() || !version->is_number() || *version <= history_version) return;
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
  const fs::path path = run.folder / name;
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

// 0 if there is no such file.
double changed_time(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return 0;
  return static_cast<double>(status.st_mtim.tv_sec) +
         1e-9 * static_cast<double>(status.st_mtim.tv_nsec);
}

double last_change_in(const fs::path& folder) {
  double time = 0;
  for (const char* name : {record_file, metrics_file, summary_file, latest_file, launcher_file}) {
    time = std::max(time, changed_time(folder / name));
  }
  return time;
}

bool holds_a_run(const fs::path& folder) {
  return std::ranges::any_of(std::array{record_file, metrics_file, summary_file, samples_file},
                             [&](const char* name) { return changed_time(folder / name) > 0; });
}

std::optional<fs::path> latest_run_in(std::initializer_list<fs::path> parents) {
  std::optional<fs::path> latest;
  const auto consider = [&](const fs::path& folder) {
    if (!holds_a_run(folder)) return;
    if (!latest || last_change_in(folder) > last_change_in(*latest)) {
      latest = folder.lexically_normal();
    }
  };
  for (const fs::path& parent : parents) {
    consider(parent);
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(parent, absent)) consider(entry.path());
  }
  return latest;
}

// Takes the folder's lock for an instant. A job that starts at that instant tries again.
void try_lock(Run& run) {
  const Descriptor file(::open((run.folder / ".lock").c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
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
  attempt.stretches.push_back({sample.step, sample.loss, sample.learning_rate,
                               sample.tokens_per_second(), static_cast<double>(peak)});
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
  if (kind == "end") attempt.ending = record.at("status");
}

}  // namespace

RunReader::RunReader(const fs::path& folder)
    : metrics_(folder / metrics_file),
      samples_(folder / samples_file),
      notes_(folder / launcher_file) {
  run_.folder = folder;
  if (holds_a_run(folder)) return;
  std::error_code error;
  const fs::file_status status = fs::status(folder / "", error);
  if (error == std::errc::permission_denied || (!error && ::access(folder.c_str(), X_OK) != 0)) {
    refuse("{}: may not be read; check its permissions", folder.string());
  }
  const fs::path parent = (folder / "").parent_path().parent_path();
  const auto near = holds_a_run(parent) && fs::exists(folder, error)
                        ? std::optional(parent.empty() ? "." : parent)
                        : latest_run_in({folder});
  refuse("{}: {}; name the --output_dir of a run that has started{}", folder.string(),
         fs::is_directory(status) ? "holds no run" : "is not a folder",
         near ? ", such as " + near->string() : "");
}

const Run& RunReader::read() {
  run_.damage.clear();
  // Before the files: a job that has let go of the lock has written all that it will.
  try_lock(run_);
  run_.changed_time = last_change_in(run_.folder);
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
               [&](std::string_view line) { return use_line(line, run_.folder / name, add); });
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
                                .time = changed_time(run_.folder / summary_file)};
  });
}

fs::path find_latest_run() {
  if (const auto latest = latest_run_in({".", "runs"})) return *latest;
  refuse("there is no run in this folder, in one below it or in runs/; name its --output_dir");
}

}  // namespace xlaunch
