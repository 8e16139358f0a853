#include "launcher/cluster/batch_job.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/worker/job_token.h"
#include "launcher/cluster/shell.h"
#include "launcher/options/options.h"
#include "launcher/options/program.h"

namespace xlaunch {
namespace {

constexpr Seconds usual_warning{300};
constexpr size_t line_width = 96;

bool fits_a_directive(const SbatchOptions::Option& option) {
  // These are about the submission, not the job.
  const bool is_of_submission =
      option.name == "--wait" || option.name == "--parsable" || option.name == "--test-only";
  return !is_of_submission && is_plain_word(option.word());
}

// Breaks lines before flags, so that each stays with its value.
std::string write_command(const Arguments& words) {
  std::string text;
  size_t line_start = 0;
  for (size_t index = 0; index < words.size();) {
    std::string group = quote_for_shell(words[index++]);
    if (index < words.size() && group.starts_with('-') && !words[index].starts_with('-')) {
      group += " " + quote_for_shell(words[index++]);
    }
    if (!text.empty() && text.size() - line_start + group.size() > line_width) {
      text += " \\\n   ";
      line_start = text.size() - 3;
    }
    text += (text.empty() ? "" : " ") + group;
  }
  return text;
}

// An --export without ALL would keep the job's own variables from it. Only their names are listed.
std::optional<std::string> widen_export(const SbatchOptions& options, const Variables& own) {
  const auto option = options.find("--export");
  if (!option) return std::nullopt;
  const std::string choice = to_lower(option->value);
  if (std::ranges::count(split_list(choice), "all") > 0) return std::nullopt;
  std::string list = choice == "none" || choice == "nil" ? "" : option->value + ",";
  for (const auto& entry : own) list += entry.first + ",";
  list.pop_back();
  return "--export=" + list;
}

std::string read_line(const Descriptor& pipe) {
  std::string line;
  for (char c = 0; ::read(pipe.get(), &c, 1) == 1 && c != '\n';) line += c;
  return line;
}

}  // namespace

BatchJob::BatchJob(SbatchOptions options, Arguments command, const Settings& launch_flags,
                   std::optional<fs::path> checkpoints)
    : options_(std::move(options)),
      command_(std::move(command)),
      checkpoints_(std::move(checkpoints)) {
  if (std::ranges::count(command_, ":") > 0) {
    refuse("srun would take the argument \":\" for the start of another program; write --FLAG=:");
  }
  options_.suggest("--job-name", "xlaunch");
  if (!options_.counts_tasks()) options_.suggest("--ntasks-per-node", "1");
  options_.suggest("--open-mode", "append");
  if (const auto exported = get_variable("SBATCH_EXPORT")) options_.suggest("--export", exported);
  if (checkpoints_) arrange_warning(launch_flags);
}

void BatchJob::arrange_warning(const Settings& launch_flags) {
  if (options_.find("--no-requeue")) checkpoints_.reset();
  if (checkpoints_) options_.suggest("--requeue");
  const Seconds warning =
      std::min(usual_warning, options_.time_limit().value_or(Seconds::max()) / 4);
  options_.suggest("--signal", fmt::format("{}@{:.0f}", checkpoints_ ? "B:USR1" : "TERM",
                                           std::max(warning.count(), 1.0)));

  const Setting signal = *options_.find("--signal");
  const std::string text = to_lower(signal.value);
  if (checkpoints_ &&
      (text.find("b:") == std::string::npos || text.find("usr1") == std::string::npos)) {
    notice("with {} the job is not requeued at its time limit; B:USR1@SECONDS asks for that",
           signal.quoted());
  }
  // The save may take until the time limit. Tasks that are ranks have no launcher to hurry them.
  const size_t at = text.find('@');
  if (at == std::string::npos || launch_flags.contains("shutdown_timeout") ||
      options_.tasks_per_node() > 1) {
    return;
  }
  const Seconds time = Setting{text.substr(at + 1), "--signal's time"}.to_seconds();
  if (time > LaunchOptions().shutdown_timeout) {
    command_.insert(command_.begin(), {"--shutdown_timeout", text.substr(at + 1)});
  }
}

std::string BatchJob::script() const {
  std::string text = "#!/bin/bash\n";
  for (const SbatchOptions::Option& option : options_.all()) {
    if (fits_a_directive(option)) text += fmt::format("#SBATCH {}\n", option.word());
  }
  const std::string xlaunch = own_executable();
  text += "\nexec ";
  if (checkpoints_) {
    text += write_command({xlaunch, "requeue", *checkpoints_, "--"}) + " \\\n  ";
  }
  Arguments srun = {"srun", options_.find("--no-kill") ? "--no-kill" : "--kill-on-bad-exit=1"};
  // srun would inherit sbatch's --export, and in some versions not its --cpus-per-task.
  if (options_.find("--export")) srun.emplace_back("--export=ALL");
  if (const auto cpus = options_.find("--cpus-per-task")) {
    srun.push_back("--cpus-per-task=" + cpus->value);
  }
  Arguments command = command_;
  command.insert(command.begin(), xlaunch);
  return fmt::format("{}{} \\\n  {}\n", text, write_command(srun), write_command(command));
}

Arguments BatchJob::unwritten_options() const {
  Arguments words;
  for (const SbatchOptions::Option& option : options_.all()) {
    if (!fits_a_directive(option)) words.push_back(option.word());
  }
  return words;
}

int BatchJob::submit(Variables variables,
                     const std::function<void(const std::string&)>& on_id) const {
  // As arguments too, because SBATCH_* variables would beat the script's lines.
  Arguments argv = {require_program("sbatch", "run this on a login node, or add --dry_run"),
                    "--parsable"};
  for (const SbatchOptions::Option& option : options_.all()) argv.push_back(option.word());
  variables[job_token_variable] = get_variable(job_token_variable).value_or(random_secret());
  if (const auto word = widen_export(options_, variables)) argv.push_back(*word);
  variables.merge(current_environment());

  const std::string text = script();
  const Descriptor input(::memfd_create("batch-script", MFD_CLOEXEC));
  if (::pwrite(input.get(), text.data(), text.size(), 0) != std::ssize(text)) {
    fail_with_errno("cannot hold the batch script");
  }
  Pipe output = Pipe::open();
  ::signal(SIGCHLD, SIG_DFL);
  const pid_t pid = spawn(
      {.argv = argv, .environment = variables, .input = input.get(), .output = output.write.get()});
  output.write = Descriptor();
  const std::string id = read_line(output.read);
  if (!id.empty()) on_id(id);
  const int status = wait_for_exit(pid).status();
  return id.empty() && status != 0 ? refusal_status : status;
}

}  // namespace xlaunch
