#include "env/base/error.h"
#include "runtime/data/chat/columns.h"
#include "runtime/job/model/chat_templates.h"
#include "runtime/prepare/data/mixture.h"

namespace xlaunch {

void check_data_settings(const JobSpec& job) {
  const DataSpec& data = job.data;
  const auto refuse_pair = [&](const char* one, const char* other) {
    refuse("{} and {} exclude each other; drop one", job.settings.describe(one),
           job.settings.describe(other));
  };
  // The one of these settings that is in use, or null.
  const auto one_of = [&](std::initializer_list<const char*> names) {
    const char* used = nullptr;
    for (const char* name : names) {
      if (!job.settings.has(name) || job.settings.is(name, "0")) continue;
      if (used != nullptr) refuse_pair(used, name);
      used = name;
    }
    return used;
  };
  const char* held_out =
      one_of({"eval_fraction", "test_split_size", "eval_data_path", "eval_datasets"});
  one_of({"data_path", "dataset_name", "datasets"});
  // TRL's recipes may spell out its default, which counts only where nothing else is held out.
  const bool names_split = !data.dataset.test_split.empty() && data.dataset.test_split != "test";
  if (names_split && held_out != nullptr) refuse_pair("dataset_test_split", held_out);
  if (data.max_prompt_length && data.form != RowForm::preferences &&
      data.form != RowForm::labelled) {
    refuse("{} is for dpo and kto; leave it out", job.settings.describe("max_prompt_length"));
  }
  const DatasetSpec& dataset = data.dataset;
  for (const auto& [name, is_set] : {std::pair{"dataset_config", !dataset.config.empty()},
                                     {"dataset_revision", dataset.revision != "main"},
                                     {"dataset_train_split", dataset.train_split != "train"},
                                     {"dataset_test_split", names_split}}) {
    if (is_set && dataset.name.empty()) {
      refuse("{} needs --dataset_name; add that, or leave it out", job.settings.describe(name));
    }
  }
  for (const char* name : {"completion_only_loss", "assistant_only_loss"}) {
    if (data.form != RowForm::prompts || !job.settings.has(name)) continue;
    refuse("{} says nothing about prompts; leave it out", job.settings.describe(name));
  }
  for (const auto& [name, is_set] : {std::pair{"dataset_text_field", !data.text_column.empty()},
                                     {"completion_only_loss", data.completion_only_loss == false},
                                     {"assistant_only_loss", data.assistant_only_loss == true}}) {
    if (!is_set || !has_judgements(data.form)) continue;
    refuse("{} is no setting of {}, which scores all that follows a prompt; leave it out",
           job.settings.describe(name), name_of(job.objective.kind));
  }
  if (!data.text_column.empty() && !data.column_templates.empty()) {
    refuse_pair("dataset_text_field", "column_templates");
  }
  const ColumnTemplates parsed_columns(data.column_templates, data.form);
  if (const auto chosen = choose_chat_template(data.chat_template)) {
    const jinja::Template parsed_chat(chosen->source, chosen->name);
  }
}

}  // namespace xlaunch
