#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "apps/xlaunch/frozen_job.h"
#include "env/base/error.h"
#include "launcher/cluster/scheduler.h"
#include "runtime/job/settings/generation_spec.h"

namespace xlaunch {
namespace {

// The options that are training settings too, and go to the workers as those.
std::vector<SettingRow> options_of_job() {
  std::vector<SettingRow> rows{
      option("seed", "N", "Seeds the samples (default 42)"),
      option("data_path", "PATH", "A data file, folder or glob with a prompt in each row"),
      option("dataset_text_field", "COLUMN", "With --data_path: go on from this column's text"),
      option("column_templates", "JSON",
             R"(With --data_path: make each prompt from its row, as in {"user": "{{ q }}"})"),
      option("ignore_columns", "COLUMNS", "With --data_path: leave out these, between commas"),
      option("skip_bad_rows", "", "With --data_path: leave out the rows that cannot be used")};
  std::ranges::copy(options_of_frozen_model(), std::back_inserter(rows));
  return rows;
}

std::vector<SettingRow> options_of_generate() {
  // The rows are only shown and looked up, so nothing is ever stored here.
  static GenerationSpec unused;
  std::vector<SettingRow> rows = generation_rows(unused);
  std::ranges::copy(options_of_job(), std::back_inserter(rows));
  return rows;
}

void check_generation_options(const GenerationSpec& spec) {
  const auto given = [&](const char* name) { return find_setting(spec.given, name); };
  if (given("data_path") != nullptr) {
    if (spec.prompt) refuse("--prompt and --data_path exclude each other; drop one");
    if (spec.system) refuse("--system does not reach the rows of --data_path; put it into them");
  } else {
    for (const char* name :
         {"dataset_text_field", "column_templates", "ignore_columns", "skip_bad_rows"}) {
      if (given(name) == nullptr) continue;
      refuse("{} needs --data_path; add that, or leave it out", given(name)->source);
    }
    if (!spec.prompt && ::isatty(STDIN_FILENO) == 0) {
      refuse("standard input is no terminal to chat on; give --prompt or --data_path");
    }
  }
  for (const char* name : {"top_p", "top_k", "min_p", "seed"}) {
    if (spec.sampling.temperature > 0 || given(name) == nullptr) continue;
    notice("{} has no effect beside --temperature 0", given(name)->quoted());
  }
}

JobSettings settings_to_generate(const std::string& model, const Settings& options) {
  JobSettings settings;
  for (const SettingRow& row : options_of_job()) {
    if (const Setting* given = find_setting(options, row.name())) settings.set(row.name(), *given);
  }
  name_frozen_model(model, settings);
  settings.set("max_length", {"none", "xlaunch generate"});
  return settings;
}

int run_generate(const Invocation& call) try {
  const std::string model = model_among(call.arguments, "generate", options_of_generate());
  const GenerationSpec spec = GenerationSpec::read(call.options);
  check_generation_options(spec);
  JobRequest request{.launch = resolve_launch_options(call.flags)};
  request.settings =
      resolve_job_settings(settings_to_generate(model, call.options), request.launch);
  settle_frozen_job(request, "generate");
  ::setenv(generation_variable, spec.serialize().c_str(), 1);
  const Inputs inputs = Inputs::parse(run_prepare("generate", request.settings));
  return launch_frozen_job(request, {"generate"}, inputs, spec.given);
} catch (const PrepareFailed& failure) {
  return failure.status;
}

}  // namespace

Command generate_command() {
  return {.name = "generate",
          .usage = "[LAUNCH] generate MODEL [OPTIONS]",
          .summary = "ask a model, or chat with it",
          .description = R"(
Prints the model's completion of --prompt, or of each row of --data_path. With neither, it chats on
the terminal. MODEL is a Hub id, a model's or a run's folder, an adapter or a checkpoint.
`xlaunch --help` lists the LAUNCH flags.)",
          .example = R"(xlaunch generate runs/chat --prompt "What is xlaunch?")",
          .options = options_of_generate(),
          .operand = "FOLDER",
          .takes = Command::Takes::launch_flags,
          .needs_runtime = true,
          .run = run_generate};
}

}  // namespace xlaunch
