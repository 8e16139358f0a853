#include "runtime/prepare/generation.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/data/encoding/cached_examples.h"
#include "runtime/data/encoding/dialogue.h"
#include "runtime/formats/manifest.h"
#include "runtime/job/adapter/trained_tokens.h"
#include "runtime/job/plan/frozen_plan.h"
#include "runtime/job/plan/spread_experts.h"
#include "runtime/prepare/data/job_data.h"
#include "runtime/prepare/data/mixture.h"
#include "runtime/prepare/derived_model.h"
#include "runtime/prepare/model_changes.h"
#include "runtime/prepare/model_source.h"
#include "runtime/prepare/stop_tokens.h"
#include "runtime/text/json_edit.h"

namespace xlaunch {
namespace {

// transformers would apply these. Here only the stop tokens come from that file.
void announce_suggested_sampling(const Inputs& inputs, const GenerationSpec& spec) {
  const Value config = json_edit::read_or_empty(inputs.model_folder / "generation_config.json");
  const bool wants_greedy = spec.given.contains("temperature") && spec.sampling.temperature == 0;
  const bool samples = json_edit::flag_in(config, "do_sample") && !wants_greedy;
  std::vector<std::string> flags;
  for (const std::string_view name :
       {"temperature", "top_p", "top_k", "min_p", "repetition_penalty"}) {
    const Value& value = json_edit::member(config, name);
    if (!value.is_number() || spec.given.contains(name)) continue;
    if (name == "repetition_penalty" ? value.as_real() != 1 : samples) {
      flags.push_back(fmt::format("--{} {}", name, value.as_real()));
    }
  }
  if (flags.empty()) return;
  notice("{}: to draw tokens as its generation_config.json suggests, add {}", inputs.model_name,
         fmt::join(flags, " "));
}

void check_text_of_model(const Inputs& inputs, const ModelConfig& config, const JobSpec& job,
                         const GenerationSpec& spec) {
  const bool has_rows = !job.data.path.empty();
  if (!fs::exists(inputs.model_folder / "tokenizer.json")) {
    if (has_rows && spec.prints_json) return;
    refuse(
        "{}: has no tokenizer.json; add it, or give rows of input_ids with --data_path and --json",
        inputs.model_name);
  }
  const TokenizerFiles files(inputs.model_folder, job.data.chat_template);
  files.make_decoder();
  if (has_rows) return;
  Dialogue dialogue(files, config, job.data, spec.system);
  if (spec.prompt) {
    dialogue.prompt_for(*spec.prompt);
  } else if (!files.has_chat_template()) {
    notice("{}: has no chat template, so it goes on from each line alone", inputs.model_name);
  }
}

void tokenize_prompts(Inputs& inputs, const std::vector<fs::path>& files, const ModelConfig& config,
                      DataSpec data) {
  data.form = RowForm::prompts;
  data.only_asks = true;
  RowEncoding encoding(inputs.model_folder, config.vocab_size, data);
  if (config.positions_are_limited) encoding.limit_positions(config.max_positions);
  inputs.train_examples = cached_examples(files, encoding);
  const Examples prompts(inputs.train_examples);
  if (const int64_t skipped = prompts.counts().skipped; skipped > 0) {
    notice("{}: bad rows skipped: {}", data.path, skipped);
  }
  inputs.train_fingerprint = prompts.fingerprint();
}

fs::path folder_to_load(ModelSource& source, Extension changes, const std::string& model_name) {
  // The workers check a checkpoint, since they share the reading.
  if (is_checkpoint(source.folder())) return source.folder();
  source.fetch_weights();
  const fs::path checked = check_weights(source.folder(), model_name);
  if (checked != source.folder() && changes.files.contains("config.json")) {
    changes.files["config.json"] = untied_config(changes.files["config.json"]);
  }
  return derive_changed_model(open_model_files(checked), changes);
}

// A model that is only to run, before its weights are fetched.
struct Opened {
  Inputs inputs;
  ModelConfig config;
  Extension changes;
};

Opened open_frozen(ModelSource& source, const JobSpec& job) {
  Inputs inputs{.model_name = job.model.name_or_path};
  if (is_checkpoint(source.folder()) && job.adapter.is_used) {
    refuse("{0}: is a checkpoint, and no base for an adapter; run `xlaunch export {0} FOLDER`",
           inputs.model_name);
  }
  ModelConfig config = read_frozen_config(source.folder());
  if (config.is_classifier) {
    refuse("{}: is a reward model, which writes no text; name a language model", inputs.model_name);
  }
  check_split_sizes(config, job.layout);
  source.fetch_companions();

  Extension changes = changes_to_model(source.folder(), config.vocab_size, job);
  if (!job.adapter.path.empty()) {
    if (!is_checkpoint(job.adapter.path)) check_adapter(config, changes.vocab_size, job);
    inputs.trained_tokens = listed_tokens(job.adapter.path);
  }
  config.vocab_size = changes.vocab_size;
  inputs.model_folder = derive_folder(source.folder(), changes.files);
  return {std::move(inputs), std::move(config), std::move(changes)};
}

}  // namespace

Inputs prepare_evaluation(JobSpec job) {
  check_data_settings(job);
  job.trains = job.data.streams = false;
  JobData data = find_local_data(job);
  ModelSource source(job.model);
  auto [inputs, config, changes] = open_frozen(source, job);
  add_hub_data(data, job);
  inputs.encoding = {inputs.model_folder, config.vocab_size};
  // A job that holds nothing out is scored on all that it names.
  if (data.eval.empty() && job.data.eval_fraction == 0) {
    data.eval = std::exchange(data.train, {});
    for (Data& each : data.eval) each.source.rows.weight = std::min(each.source.rows.weight, 1.0);
    if (!job.data.max_eval_rows) job.data.max_eval_rows = job.data.max_train_rows;
  }
  tokenize_data(inputs, data, job);
  check_length(config, inputs.eval_longest, inputs.data_name);
  inputs.model_folder = folder_to_load(source, std::move(changes), inputs.model_name);
  return inputs;
}

Inputs prepare_generation(const JobSpec& job, const GenerationSpec& spec) {
  const std::vector<fs::path> data_files = find_prompt_files(job);
  ModelSource source(job.model);
  auto [inputs, config, changes] = open_frozen(source, job);
  check_text_of_model(inputs, config, job, spec);
  if (!job.data.path.empty()) tokenize_prompts(inputs, data_files, config, job.data);
  inputs.stop_tokens = ends_of_completions(inputs.model_folder, job.data.chat_template);
  inputs.model_folder = folder_to_load(source, std::move(changes), inputs.model_name);
  announce_suggested_sampling(inputs, spec);
  return inputs;
}

}  // namespace xlaunch
