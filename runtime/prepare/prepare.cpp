#include "runtime/prepare/prepare.h"

#include <algorithm>
#include <limits>

#include "runtime/data/encoding/cached_examples.h"
#include "runtime/data/examples/judgements.h"
#include "runtime/job/model/classifier.h"
#include "runtime/job/model/model_files.h"
#include "runtime/prepare/data/job_data.h"
#include "runtime/prepare/data/mixture.h"
#include "runtime/prepare/derived_model.h"
#include "runtime/prepare/given_template.h"
#include "runtime/prepare/model_changes.h"
#include "runtime/prepare/model_source.h"
#include "runtime/prepare/new_classifier.h"
#include "runtime/prepare/other_models.h"
#include "runtime/prepare/stop_tokens.h"
#include "runtime/rewards/checks.h"
#include "runtime/rewards/entries.h"
#include "runtime/text/json_edit.h"

namespace xlaunch {
namespace {

int64_t stated_vocab_size(const fs::path& config_file) {
  const Value config = json_edit::read_or_empty(config_file);
  const Value& size = json_edit::text_setting(config, "vocab_size");
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  return size.is_whole() ? std::min(size.as_integer(), most) : most;
}

// Before packing.
int64_t longest_sequence(const Examples& examples, RowForm form) {
  if (!has_judgements(form)) return examples.longest();
  size_t longest = 0;
  for (int64_t row = 0; row < examples.size(); ++row) {
    const size_t first = start_of_rejected(examples.labels(row));
    longest = std::max({longest, first, examples.labels(row).size() - first});
  }
  return static_cast<int64_t>(longest);
}

Inputs prepare_model(ModelSource source, std::string model_name, JobData data, const JobSpec& job,
                     Weights weights) {
  Inputs inputs{.model_name = std::move(model_name)};
  const fs::path config_file = source.folder() / "config.json";
  const bool trains = weights == Weights::needed;
  const bool is_checked = weights != Weights::not_needed;
  const bool classifies = job.objective.kind == ObjectiveKind::reward;
  const ModelConfig config =
      is_checked ? with_head(read_model_config(config_file), classifies, inputs.model_name)
                 : ModelConfig{.vocab_size = stated_vocab_size(config_file)};
  // Tokenizing is slower than checking weights that are here, and quicker than downloading them.
  fs::path checked;
  if (trains && source.is_local()) checked = check_weights(source.folder(), inputs.model_name);
  source.fetch_companions();

  Extension changes = changes_to_model(source.folder(), config.vocab_size,
                                       with_template_tokens(job, source.folder()));
  if (is_checked) check_adapter(config, changes.vocab_size, job);
  inputs.model_folder = derive_folder(source.folder(), changes.files);
  if (is_checked && !classifies) require_stop_token(job, inputs.model_folder);
  add_hub_data(data, job);

  inputs.encoding = {inputs.model_folder, changes.vocab_size};
  if (job.adapter.is_used) inputs.encoding.fixed_stops = stop_tokens_of(source.folder());
  if (config.positions_are_limited) inputs.encoding.positions = config.max_positions;
  tokenize_data(inputs, data, job);
  const Examples examples(inputs.train_examples);
  if (job.data.packing) pack_rows(inputs, job.data);
  inputs.train_fingerprint = Examples(inputs.train_examples).fingerprint() + inputs.stream_identity;
  // Later blocks may hold longer examples than the first.
  if (job.data.streams) inputs.train_size.longest = job.data.max_length;
  if (!is_checked) return inputs;

  check_length(config,
               job.data.streams ? job.data.max_length : longest_sequence(examples, job.data.form),
               inputs.data_name);
  if (!inputs.eval_examples.empty()) {
    check_length(config, longest_sequence(Examples(inputs.eval_examples), job.data.form),
                 data.eval.size() == 1 ? data.eval.front().name : "the held-out rows");
  }
  if (job.objective.kind == ObjectiveKind::distill) {
    inputs.teacher_folder = prepare_teacher(inputs, changes.vocab_size, job, weights);
  }
  for (const std::string& entry : job.objective.group.reward_funcs) {
    if (kind_of_reward(entry) != RewardKind::model) continue;
    inputs.reward_folders[entry] = prepare_reward_model(entry, job, weights);
  }
  if (has_prompts(job.data.form) || job.objective.eval_generations > 0) {
    inputs.stop_tokens = ends_of_completions(inputs.model_folder, job.data.chat_template);
  }
  if (!trains) return inputs;

  check_rewards_on_data(job, inputs);
  source.fetch_weights();
  if (!source.is_local()) checked = check_weights(source.folder(), inputs.model_name);
  if (checked != source.folder() && changes.files.contains("config.json")) {
    changes.files["config.json"] = untied_config(changes.files["config.json"]);
  }
  replace_templates(changes.files, job, inputs.model_folder);
  if (classifies) make_classifier(changes.files, checked, changes.vocab_size, job);
  inputs.model_commit = source.commit();
  finish_model(inputs, checked, std::move(changes), job);
  return inputs;
}

Inputs prepare_quick_start(JobSpec job, Weights weights) {
  const bool has_own_eval = job.data.names_held_out();
  use_quick_start_data(job.data);
  // It will show an answer, and so needs the stop tokens.
  if (!job.settings.has("eval_generations")) job.objective.eval_generations = 1;
  JobData data = find_local_data(job);
  data.train.front().name = "the quick start's conversations";
  if (!has_own_eval) data.eval.front().name = "the quick start's held-out rows";
  try {
    job.model.name_or_path = quick_start_model;
    ModelSource source(job.model);
    source.fetch("tokenizer.json");
    source.fetch("tokenizer_config.json");
    return prepare_model(std::move(source), quick_start_model, data, job, weights);
  } catch (const hub::Unavailable& cause) {
    notice("{}", cause.what());
    notice("the quick start uses a small built-in model instead, which learns from scratch");
  }
  const ModelSpec built_in{.name_or_path = built_in_model_folder(), .revision = "main"};
  Inputs inputs = prepare_model(ModelSource(built_in), "built-in Llama", data, job, weights);
  inputs.built_in_model = true;
  return inputs;
}

}  // namespace

void pack_rows(Inputs& inputs, const DataSpec& spec) {
  const int64_t max_length = spec.max_length;
  const int64_t examples = inputs.train_size.examples;
  inputs.train_examples = packed_examples(inputs.train_examples, spec);
  const Examples rows(inputs.train_examples);
  inputs.train_size = {rows.size(), rows.total_tokens(), rows.longest()};
  notice("{}: {} examples packed into {} rows of up to {} tokens, {}% full; batch sizes count rows",
         inputs.data_name, examples, rows.size(), max_length,
         100 * rows.total_tokens() / (rows.size() * max_length));
}

Inputs prepare_inputs(JobSpec job, Weights weights) {
  // Whatever is planned, shown or fetched is what training would need.
  job.trains = true;
  check_data_settings(job);
  if (weights == Weights::needed) check_reward_entries(job);
  if (job.is_quick_start()) return prepare_quick_start(job, weights);
  const JobData data = find_local_data(job);
  return prepare_model(ModelSource(base_of(job)), job.model.name_or_path, data, job, weights);
}

}  // namespace xlaunch
