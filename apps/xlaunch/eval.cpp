#include <algorithm>

#include "apps/xlaunch/frozen_job.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/words.h"
#include "launcher/cluster/scheduler.h"
#include "launcher/plan/stored_settings.h"
#include "runtime/job/model/chat_templates.h"
#include "runtime/job/settings/data_sources.h"

namespace xlaunch {
namespace {

std::vector<SettingRow> options_of_eval() {
  std::vector<SettingRow> rows{
      option("json", "", "Print one object"),
      option("data_path", "PATH", "A data file, folder or glob, or several between commas"),
      option("datasets", "JSON", "A list of sources instead, as for train"),
      option("dataset_name", "ID", "A data set on the Hugging Face Hub instead"),
      option("dataset_config", "NAME", "Which of its subsets, if it has several"),
      option("dataset_split", "NAME", "Its split (default test)"),
      option("data_of", "RUN", "The held-out data of this run instead, or else its training data"),
      option("max_length", "N|none", "Tokens per example; by default the run's, or else all"),
      option("max_eval_samples", "N", "Score only the first rows of each source"),
      option("dataset_text_field", "COLUMN", "Score this column as plain text"),
      option("column_templates", "JSON", "Make each row from templates over its columns"),
      option("ignore_columns", "COLUMNS", "Leave out these, between commas"),
      option("completion_only_loss", "true|false", "With false, score the prompts too"),
      option("assistant_only_loss", "true|false", "With false, score every turn"),
      option("skip_bad_rows", "", "Leave out the rows that cannot be used"),
      option("gguf", "FILE", "Take the weights from this file, which was exported from MODEL"),
      option("load_in_4bit", "", "For an adapter: hold its base in 4 bits, as QLoRA does"),
      option("load_in_8bit", "", "For an adapter: hold its base in 8 bits"),
      option("bnb_4bit_quant_type", "nf4|fp4", "With --load_in_4bit: as in training"),
      option("bnb_4bit_use_double_quant", "", "With --load_in_4bit: as in training"),
      option("cp_size", "N", "Ranks that split each row among them")};
  std::ranges::copy(options_of_frozen_model(), std::back_inserter(rows));
  return rows;
}

void suggest_data_of(const std::string& run, bool takes_precision, JobSettings& settings) {
  const JobSettings stored = stored_data_settings(run);
  if (!is_there(run)) {
    refuse("{}: is no run's folder, to take the data from; check the path, or give --data_path",
           run);
  }
  if (!names_scorable_data(stored)) {
    refuse("{}: is no run whose data has answers to score; give --data_path", run);
  }
  for (const auto& [name, setting] : stored.given()) {
    if (takes_precision || !is_listed(name, "mixed_precision bf16 fp16")) {
      settings.suggest(name, setting);
    }
  }
}

int run_eval(const Invocation& call) try {
  const std::string model = model_among(call.arguments, "eval", options_of_eval());
  JobSettings settings;
  for (const auto& [name, setting] : call.options) {
    if (!is_listed(name, "json data_of gguf")) settings.set(name, setting);
  }
  settle_data_settings(settings);
  const Setting* run = find_setting(call.options, "data_of");
  if (!settings.has("data_path") && !settings.has("datasets") && !settings.has("dataset_name")) {
    suggest_data_of(run != nullptr ? run->value : model, !call.flags.contains("mixed_precision"),
                    settings);
    // The result has a copy, and the file that the run read may be gone.
    if (run == nullptr && find_setting(call.options, "chat_template") == nullptr &&
        is_there(fs::path(model) / chat_template_file)) {
      settings.take("chat_template");
    }
  } else if (run != nullptr) {
    run->reject("and other data exclude each other; drop one");
  } else {
    settings.suggest("max_length", {"none", "xlaunch eval"});
    if (settings.has("dataset_name")) {
      settings.suggest("dataset_train_split", {"test", "xlaunch eval"});
    }
  }
  name_frozen_model(model, settings);
  for (const char* name : {"load_in_4bit", "load_in_8bit"}) {
    if (is_switched_on(call.options, name) && !settings.has("adapter_name_or_path")) {
      refuse("--{} is for an adapter's base, and {} is no adapter; leave it out", name, model);
    }
  }
  JobRequest request{.launch = resolve_launch_options(call.flags)};
  request.settings = resolve_job_settings(std::move(settings), request.launch);
  const Setting* gguf = find_setting(call.options, "gguf");
  if (gguf != nullptr && request.settings.has("adapter_name_or_path")) {
    gguf->reject(
        "needs a whole model as MODEL; name the folder that `xlaunch export --merge` writes");
  }
  return evaluate_request(request, is_switched_on(call.options, "json"),
                          gguf != nullptr ? gguf->value : "");
} catch (const PrepareFailed& failure) {
  return failure.status;
}

}  // namespace

Command eval_command() {
  return {.name = "eval",
          .usage = "[LAUNCH] eval MODEL [OPTIONS]",
          .summary = "a model's loss on some data",
          .description = R"(
Prints the loss, the perplexity and the token accuracy of MODEL on what training would learn of the
data. MODEL is a Hub id, a model's or a run's folder, an adapter or a checkpoint. Without data, a run
is scored on its own. `xlaunch --help` lists the LAUNCH flags.)",
          .example = "xlaunch eval runs/chat --data_path test.jsonl",
          .options = options_of_eval(),
          .operand = "FOLDER",
          .takes = Command::Takes::launch_flags,
          .needs_runtime = true,
          .run = run_eval};
}

}  // namespace xlaunch
