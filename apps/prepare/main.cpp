// Does all of the commands' work that needs HTTP or a tokenizer, and no LibTorch. It is a program
// apart so that the launcher need not load those libraries.

#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/visible.h"
#include "env/base/words.h"
#include "runtime/gguf/gguf.h"
#include "runtime/prepare/data/preview.h"
#include "runtime/prepare/data/stream.h"
#include "runtime/prepare/generation.h"
#include "runtime/prepare/model_changes.h"
#include "runtime/prepare/model_source.h"
#include "runtime/prepare/new_classifier.h"
#include "runtime/prepare/prepare.h"
#include "runtime/prepare/push.h"
#include "runtime/prepare/stop_tokens.h"
#include "runtime/track/courier.h"

namespace xlaunch {
namespace {

// A cached config will do for a plan, and spares `train` a second wait for an unreachable Hub.
fs::path folder_with_config(const ModelSpec& model) {
  ModelSpec cached = model;
  cached.local_files_only = true;
  try {
    return ModelSource(cached).folder();
  } catch (const hub::Unavailable&) {
    return ModelSource(model).folder();
  }
}

// For `xlaunch export --merge`.
fs::path folder_with_weights(const JobSpec& job) {
  ModelSource source(job.model);
  source.fetch_companions();
  source.fetch_weights();
  fs::path folder = check_weights(source.folder(), job.model.name_or_path);
  if (job.objective.kind != ObjectiveKind::reward) return folder;
  Extension changes =
      changes_to_model(folder, read_model_config(folder / "config.json").vocab_size, job);
  make_classifier(changes.files, folder, changes.vocab_size, job);
  return derive_changed_model(open_model_files(folder), changes);
}

int fetch(const JobSpec& job) {
  const Inputs inputs = prepare_inputs(job, Weights::needed);
  fmt::print("model     {}\nexamples  {}\n", visible(inputs.model_folder.string()),
             visible(inputs.train_examples.string()));
  if (!inputs.eval_examples.empty()) {
    fmt::print("held out  {}\n", visible(inputs.eval_examples.string()));
  }
  // The quick start can go on without the Hub, but what was to be fetched is not here.
  return inputs.built_in_model ? refusal_status : 0;
}

// People read examples one by one, so packing is only summed up.
void preview(JobSpec job) {
  const bool packs = std::exchange(job.data.packing, false);
  Inputs inputs = prepare_inputs(job, Weights::not_needed);
  print_preview(Examples(inputs.train_examples), job.data.form, inputs.model_folder);
  std::fflush(stdout);
  if (packs) pack_rows(inputs, job.data);
}

// The launcher may have no child beside its workers, so a copy of this process does the work. It
// prints a line if all has arrived.
int track_in_background(const JobSpec& job, const std::string& launch_id) {
  const pid_t copy = ::fork();
  if (copy < 0) fail_with_errno("cannot start the trackers' process");
  if (copy == 0 && track_run(job, launch_id)) print_verbatim("done\n");
  return 0;
}

// Those that take arguments, or do not read a job's data.
std::optional<int> run_errand(const Arguments& words) {
  const std::string& command = words.front();
  if (command == "gguf" && words.size() == 5) {
    const fs::path folder = check_weights(words[1], words[1]);
    write_gguf(open_model_files(folder), words[2], ends_of_completions(folder, ""), words[3],
               words[4]);
    return 0;
  }
  if (!is_listed(command, "stream follow track check-push push")) return std::nullopt;
  const JobSpec job = make_job_spec(JobSettings::from_environment(), DataNeed::optional);
  if (command == "track") return track_run(job, "") ? 0 : 1;
  if (command == "follow") return track_in_background(job, words.at(1));
  if (command == "stream") {
    serve_stream(job, Inputs::parse(get_variable(inputs_variable).value()), words.at(1),
                 words.at(2));
  } else if (command == "push") {
    print_verbatim(push_result(job));
  } else {
    check_push(job);
  }
  return 0;
}

int run(const Arguments& words) {
  if (const auto status = run_errand(words)) return *status;
  const std::string& command = words.front();
  const bool is_for_model = is_listed(command, "config weights generate eval");
  const JobSpec job = make_job_spec(JobSettings::from_environment(),
                                    is_for_model ? DataNeed::optional : DataNeed::required);
  int status = 0;
  if (command == "train") {
    fmt::print("{}\n", prepare_inputs(job, Weights::needed).serialize());
  } else if (command == "generate") {
    fmt::print("{}\n", prepare_generation(job, GenerationSpec::from_environment()).serialize());
  } else if (command == "eval") {
    fmt::print("{}\n", prepare_evaluation(job).serialize());
  } else if (command == "config") {
    fmt::print("{}", folder_with_config(job.model).string());
  } else if (command == "weights") {
    fmt::print("{}", folder_with_weights(job).string());
  } else if (command == "measure") {
    fmt::print("{}\n", prepare_inputs(job, Weights::planned).serialize());
  } else if (command == "fetch") {
    status = fetch(job);
  } else if (command == "preview") {
    preview(job);
  } else if (command == "preview-json") {
    print_examples_as_json(Examples(prepare_inputs(job, Weights::not_needed).train_examples),
                           job.data.form);
  } else {
    refuse("xlaunch-prepare has no command {:?}; use xlaunch train, fetch or preview", command);
  }
  if (std::fflush(stdout) != 0) fail_with_errno("cannot write to standard output");
  return status;
}

}  // namespace
}  // namespace xlaunch

int main(int argc, char** argv) {
  return xlaunch::run_main([&] {
    return xlaunch::run(argc > 1 ? xlaunch::Arguments(argv + 1, argv + argc)
                                 : xlaunch::Arguments{""});
  });
}
