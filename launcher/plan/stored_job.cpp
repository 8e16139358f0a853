#include "launcher/plan/stored_job.h"

#include <fmt/ranges.h>

#include <chrono>

#include "env/base/error.h"
#include "env/base/text.h"
#include "launcher/cluster/scheduler.h"
#include "launcher/plan/stored_settings.h"
#include "runtime/folder/commands.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {
namespace {

constexpr std::chrono::days note_lifetime{90};
constexpr size_t note_limit_bytes = 8192;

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
  if (record.command.empty()) return is_older && !has_ended;
  return is_same_command && (is_older || !has_ended);
}

// Whether a later command of the script took the folder over in an earlier start, and has yet to be
// run again. Doing this one again would destroy what that one has saved.
bool is_overtaken(const fs::path& folder, const RunRecord& record, const LaunchOptions& launch,
                  const std::string& digest) {
  if (record.launch_id != launch.launch_id || record.command == digest ||
      record.earlier_starts >= launch.earlier_starts) {
    return false;
  }
  EarlierCommands earlier = EarlierCommands::read(folder, launch.launch_id);
  if (!earlier.has_ended.contains(digest)) return false;
  earlier.passed_over_in = launch.earlier_starts;
  if (!launch.dry_run) earlier.write(folder);
  if (!earlier.has_ended.at(digest)) {
    refuse(
        "this command had not finished when a later one of the same job took {} over; give each "
        "an --output_dir of its own",
        folder.string());
  }
  notice(
      "nothing is left to train: this command finished before the job's restart; {} has since "
      "gone to a later command, and holds that one's run",
      folder.string());
  return true;
}

// Empty unless the job starts from weights that a later command of the script has replaced.
std::string find_replaced_input(const JobSettings& settings) {
  for (const char* name : {"model_name_or_path", "adapter_name_or_path"}) {
    const Setting* input = settings.find(name);
    if (input != nullptr && is_ahead_of_script(input->value)) return input->value;
  }
  return "";
}

}  // namespace

Submission::Submission(Settings flags, Arguments arguments)
    : flags_(std::move(flags)), arguments_(std::move(arguments)) {
  std::error_code removed;
  digest_ = digest_of(
      fmt::format("{}\n{}", fs::current_path(removed).string(), fmt::join(arguments_, "\n")));
}

std::optional<JobRequest> Submission::read() const {
  std::optional<JobRequest> request;
  try {
    request = JobRequest::read(flags_, arguments_);
  } catch (const Refusal&) {
    // The recipe may be gone by now, or broken.
    if (!get_variable("SLURM_RESTART_COUNT")) throw;
    request = JobRequest{resolve_launch_options(flags_)};
    const Start start = restore(*request);
    if (start == Start::first) throw;
    return start == Start::needless ? std::nullopt : std::move(request);
  }
  return restore(*request) == Start::needless ? std::nullopt : std::move(request);
}

Submission::Start Submission::restore(JobRequest& request) const {
  LaunchOptions& launch = request.launch;
  if (launch.earlier_starts == 0) return Start::first;
  const OutputSpec now = make_job_spec(folder_settings(request.settings)).output;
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
  if (record && is_overtaken(folder, *record, launch, digest_)) return Start::needless;
  const bool has_ended = Ending::read(folder).has_value();
  const bool is_restart = record && is_earlier_start(*record, has_ended, launch, digest_);
  if (const std::string input = find_replaced_input(request.settings); !input.empty()) {
    if (!is_restart || !has_ended) {
      refuse(
          "{} has gone to a later command of this job since this one first started from it; give "
          "each command an --output_dir of its own",
          input);
    }
    notice("nothing is left to train: the run in {} finished before the job's restart", folder);
    return Start::needless;
  }
  if (!is_restart) return Start::first;
  launch.launch_id = record->launch_id;

  const std::string source = fs::path(folder) / record_file;
  JobSettings first;
  for (const auto& [name, text] : record->settings) {
    first.set(name, {text, source, Setting::Origin::recipe});
  }
  first.set("output_dir", {folder, source});
  // A record without a command is of a release that did not store these two either.
  const bool has_both = !record->command.empty();
  if (const std::string& resume = has_both ? record->resume : now.resume; !resume.empty()) {
    first.set("resume_from_checkpoint", {resume, source});
  }
  if (has_both ? record->overwrite : now.overwrite) {
    first.set("overwrite_output_dir", {"true", source});
  }

  const JobSpec edited{.settings = request.settings};
  std::vector<std::string> changes;
  if (!request.settings.given().empty() && !make_job_spec(first).is_quick_start()) {
    changes = changed_settings(record->settings, RunRecord::settings_of(edited));
    if (folder != now.folder) {
      changes.push_back(fmt::format("output_dir {} -> {}", folder, now.folder));
    }
  }
  if (!changes.empty() || request.settings.given().empty()) {
    notice("this is a restart, so the job runs as first given in {}{}{}", source,
           changes.empty() ? "" : ", without these changes: ", fmt::join(changes, ", "));
  }
  request.given = first;
  request.settings = std::move(first);
  return Start::again;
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
