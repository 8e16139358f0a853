#include "launcher/plan/stored_job.h"

#include <fmt/ranges.h>

#include <chrono>

#include "env/error.h"
#include "env/text.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/owner.h"
#include "runtime/spec/output_folder.h"

namespace xlaunch {
namespace {

constexpr std::chrono::days note_lifetime{90};
constexpr size_t note_limit_bytes = 8192;

// The named settings alone, with the table's defaults and spellings.
OutputSpec output_of(const JobSettings& settings) {
  JobSettings own;
  for (const char* name : {"output_dir", "resume_from_checkpoint", "overwrite_output_dir"}) {
    if (const JobSettings::Value* value = settings.find(name)) own.set(name, *value);
  }
  return make_job_spec(own).output;
}

// The settings of a run, and the file that they are from.
struct Stored {
  SettingTexts settings;
  fs::path source;
  fs::path working_folder;
};

std::optional<Stored> find_stored(const OutputSpec& output) {
  const bool is_auto = output.resume == "auto";
  const fs::path run = is_auto ? fs::path(output.folder) : fs::path(output.resume) / "..";
  settle_if_idle(run);
  const fs::path logs = logs_of_saved_run(run);
  const auto record = RunRecord::read(logs);
  if (is_auto && record)
    return Stored{record->settings, logs / record_file, record->working_folder};
  std::vector<fs::path> checkpoints;
  if (is_auto) {
    for (const int64_t step : checkpoint_steps(run))
      checkpoints.push_back(checkpoint_path(run, step));
  } else {
    checkpoints.emplace_back(output.resume);
  }
  for (const fs::path& checkpoint : checkpoints) {
    if (const auto saved = SavedRun::read(checkpoint)) {
      return Stored{saved->settings, checkpoint, record ? record->working_folder : ""};
    }
  }
  return std::nullopt;
}

// A path that was relative to another working folder. A Hub id or a template's name is no file.
std::string rebased(const std::string& name, const std::string& text, const fs::path& from) {
  const bool may_be_path = name.ends_with("_path") || name.ends_with("_dir") ||
                           name == "chat_template" || name == "dataset_name";
  std::error_code absent;
  if (!may_be_path || from.empty() || text.empty() || fs::equivalent(from, ".", absent))
    return text;
  return fs::exists(from / text, absent) ? (from / text).string() : text;
}

// FNV-1a, which unlike std::hash is the same in every build.
std::string digest_of(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

bool is_slurm_job(const LaunchOptions& launch) {
  return launch.launch_id.starts_with("slurm-");
}

// Empty unless the job is Slurm's: the other schedulers ship a job's files with it.
fs::path note_path(const LaunchOptions& launch, const std::string& digest) {
  const auto state = get_variable("XDG_STATE_HOME");
  const auto home = get_variable("HOME");
  if (!is_slurm_job(launch) || !(state || home)) return {};
  return (state ? fs::path(*state) : fs::path(*home) / ".local/state") / "xlaunch/jobs" /
         digest_of(launch.launch_id + digest);
}

std::optional<std::string> read_note(const fs::path& note) try {
  if (!fs::is_regular_file(note)) return std::nullopt;
  return read_file(note, note_limit_bytes);
} catch (const std::runtime_error&) {
  return std::nullopt;
}

// Whether `record` is of an earlier start of this very command. A batch script may hold several
// commands, which share the scheduler's id and may share a folder.
bool is_earlier_start(const RunRecord& record, bool has_ended, const LaunchOptions& launch,
                      const std::string& digest) {
  const bool is_same_command = record.command == digest;
  if (record.launch_id != launch.launch_id) {
    const bool has_lasting_id = is_slurm_job(launch) || get_variable(launch_id_variable);
    return !has_lasting_id && is_same_command && !has_ended;
  }
  const bool is_older = record.earlier_starts < launch.earlier_starts;
  return has_ended ? is_same_command && is_older : is_same_command || is_older;
}

}  // namespace

void adopt_stored_settings(JobSettings& given) {
  for (const char* name : {"model_name_or_path", "data_path", "dataset_name"}) {
    if (given.find(name) != nullptr) return;
  }
  const OutputSpec output = output_of(given);
  if (output.resume.empty()) return;
  const std::optional<Stored> stored = find_stored(output);
  if (!stored) {
    refuse("{}: {} holds no {} to take the settings from; name {}, or the model and the data",
           given.describe("resume_from_checkpoint"),
           output.resume == "auto" ? output.folder : output.resume,
           output.resume == "auto" ? "run" : "checkpoint",
           output.resume == "auto" ? "the run's --output_dir" : "another");
  }
  notice("going on with the settings in {}", stored->source.string());
  for (const auto& [name, text] : stored->settings) {
    // That was leave to change the examples once.
    if (name == "ignore_data_skip") continue;
    given.suggest(name, {rebased(name, text, stored->working_folder), stored->source});
  }
}

Submission::Submission(Settings flags, Arguments arguments)
    : flags_(std::move(flags)), arguments_(take_launch_flags(arguments, flags_)) {
  std::error_code removed;
  digest_ = digest_of(
      fmt::format("{}\n{}", fs::current_path(removed).string(), fmt::join(arguments_, "\n")));
}

JobRequest Submission::read() const {
  std::optional<JobRequest> request;
  try {
    request = JobRequest::read(flags_, arguments_);
  } catch (const Refusal&) {
    // The recipe may be gone by now, or broken.
    if (!get_variable("SLURM_RESTART_COUNT")) throw;
    request = JobRequest{resolve_launch_options(flags_)};
    if (!restore(*request)) throw;
    return std::move(*request);
  }
  restore(*request);
  return std::move(*request);
}

bool Submission::restore(JobRequest& request) const {
  LaunchOptions& launch = request.launch;
  if (launch.earlier_starts == 0) return false;
  const OutputSpec now = output_of(request.settings);
  const fs::path note = note_path(launch, digest_);
  const std::optional<std::string> noted = read_note(note);
  const std::string folder = noted.value_or(now.folder);
  const auto record = RunRecord::read(folder);
  // Leave to overwrite was for what the folder held when the job first started.
  if (noted && record && record->launch_id != launch.launch_id && now.resume != "auto" &&
      fs::last_write_time(fs::path(folder) / record_file) > fs::last_write_time(note)) {
    refuse(
        "{} has been taken by another job since this one first started; submit this one again with "
        "an --output_dir of its own",
        folder);
  }
  if (!record || !is_earlier_start(*record, Ending::read(folder).has_value(), launch, digest_)) {
    return false;
  }
  launch.launch_id = record->launch_id;

  const std::string source = fs::path(folder) / record_file;
  JobSettings first;
  for (const auto& [name, text] : record->settings) first.set(name, {text, source});
  first.set("output_dir", {folder, source});
  // A record without a command is of a release that did not store these two either.
  const bool has_both = !record->command.empty();
  if (const std::string& resume = has_both ? record->resume : now.resume; !resume.empty()) {
    first.set("resume_from_checkpoint", {resume, source});
  }
  if (has_both ? record->overwrite : now.overwrite)
    first.set("overwrite_output_dir", {"true", source});

  const JobSpec edited{.settings = request.settings};
  std::vector<std::string> changes;
  if (!request.settings.given().empty() && !make_job_spec(first).is_quick_start()) {
    changes = changed_settings(record->settings, RunRecord::settings_of(edited));
    if (folder != now.folder)
      changes.push_back(fmt::format("output_dir {} -> {}", folder, now.folder));
  }
  if (!changes.empty() || request.settings.given().empty()) {
    notice("this is a restart, so the job runs as first given in {}{}{}", source,
           changes.empty() ? "" : ", without these changes: ", fmt::join(changes, ", "));
  }
  request.given = first;
  request.settings = std::move(first);
  return true;
}

// Without the note a restart still finds the folder that its settings name.
void Submission::note_folder(const LaunchOptions& launch, const std::string& output) const try {
  const fs::path note = note_path(launch, digest_);
  if (note.empty() || launch.dry_run || read_note(note) == output) return;
  fs::create_directories(note.parent_path());
  write_file_atomically(note, output);
  const auto expiry = fs::file_time_type::clock::now() - note_lifetime;
  for (const auto& entry : fs::directory_iterator(note.parent_path())) {
    if (entry.last_write_time() < expiry) fs::remove(entry);
  }
} catch (const std::runtime_error&) {
  return;
}

}  // namespace xlaunch
