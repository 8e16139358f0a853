// The rows of the settings table that say what the model and the data are.

#include "runtime/spec/job_spec.h"
#include "runtime/spec/setting.h"

namespace xlaunch {
namespace {

Field optional_boolean(std::optional<bool>& target) {
  return {Field::Kind::boolean, "", "true or false", [&target](std::string_view text) {
            target = parse_boolean(text);
            return target.has_value();
          }};
}

}  // namespace

std::vector<SettingGroup> input_settings(JobSpec& job) {
  using namespace field;
  return {
      {"Model",
       {
           {{"model_name_or_path"},
            text(job.model.name_or_path, "ID|FOLDER"),
            "",
            "A model on the Hugging Face Hub, or a folder that holds one"},
           {{"model_revision", "revision"},
            text(job.model.revision, "NAME"),
            "main",
            "The Hub model's branch, tag or commit"},
           {{"cache_dir"},
            text(job.model.cache_dir, "FOLDER"),
            "",
            "Where Hub files are kept, instead of the standard cache"},
           {{"local_files_only"},
            boolean(job.model.local_files_only),
            "false",
            "Never contact the Hub, as with HF_HUB_OFFLINE=1"},
       }},
      {"Data",
       {
           {{"data_path"}, text(job.data.path, "PATH"), "", "A data file, folder or glob"},
           {{"eval_data_path"},
            text(job.data.eval_path, "PATH"),
            "",
            "Held-out data, whose loss is reported"},
           {{"eval_fraction", "val_size", "val_set_size"},
            real(job.data.eval_fraction, {0, 1}),
            "0",
            "The share of data_path's rows to hold out instead"},
           {{"max_length", "max_seq_length", "model_max_length"},
            integer(job.data.max_length, 2, 1 << 24),
            "1024",
            "Tokens per example; longer ones are cut"},
           {{"chat_template", "chat_template_path"},
            text(job.data.chat_template_path, "FILE"),
            "",
            "A Jinja template to use instead of the model's, and to save with the result"},
           {{"dataset_text_field"},
            text(job.data.text_column, "COLUMN"),
            "",
            "Train on this column as plain text, whatever else the rows hold"},
           {{"column_templates"},
            mapping(job.data.column_templates),
            "",
            R"(Make each row from templates over its columns: {"user": "{{ q }}", "assistant": ...})"},
           {{"completion_only_loss"},
            optional_boolean(job.data.completion_only_loss),
            "",
            "Learn only the completion; on for rows that have one"},
           {{"assistant_only_loss"},
            optional_boolean(job.data.assistant_only_loss),
            "",
            "Learn only the assistant's turns; on for conversations"},
           {{"skip_bad_rows"},
            boolean(job.data.skip_bad_rows),
            "false",
            "Leave out and count the rows that cannot be used, instead of stopping"},
       }},
  };
}

}  // namespace xlaunch
