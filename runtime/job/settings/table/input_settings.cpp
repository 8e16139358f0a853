// The rows of the settings table that say what the model and the data are.

#include <algorithm>
#include <cmath>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/settings/data_sources.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {
namespace {

// A JSON list of strings, or else words between spaces or commas, such as [PAD].
Field tokens(std::vector<std::string>& target) {
  return {Field::Kind::list, "TOKEN...", R"(tokens such as "<a>" "<b>", or a JSON list of them)",
          [&target](std::string_view text) {
            target = list_items(text);
            return std::ranges::count(target, "") == 0;
          }};
}

Field columns(std::vector<std::string>& target) {
  return {Field::Kind::list, "COLUMN...", "the names of columns", tokens(target).store};
}

Field length_or_none(int64_t& target) {
  Field length = field::integer(target, 2, longest_example);
  length.expected += ", or none";
  length.store = [&target, number = length.store](std::string_view text) {
    target = longest_example;
    return to_lower(text) == "none" || to_lower(text) == "null" || number(text);
  };
  return length;
}

Field data_paths(std::string& target) {
  Field paths = field::text(target, "PATH");
  paths.kind = Field::Kind::list;
  return paths;
}

Field source_list(std::string& target) {
  return {Field::Kind::text, "JSON", "a list of sources", [&target](std::string_view text) {
            target = text;
            return !parse_sources(text).empty();
          }};
}

Field share_or_count(double& target) {
  return {Field::Kind::real, "X", "a share below 1, or a whole number of examples",
          [&target](std::string_view text) {
            target = parse_real(text).value_or(-1);
            return target >= 0 && (target < 1 || target == std::floor(target));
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
           {{"add_special_tokens", "additional_special_tokens", "new_special_tokens"},
            tokens(job.model.special_tokens),
            "",
            "Tokens to add to the tokenizer; the embeddings grow as needed"},
           {{"special_tokens_path", "special_token_path"},
            text(job.model.special_tokens_path, "FILE"),
            "",
            "The same from a file: a JSON list, or a .txt with one a line"},
           {{"eos_token"},
            text(job.model.eos_token, "TOKEN"),
            "",
            "The token that ends a text, instead of the tokenizer's; the result stops at both"},
           {{"pad_token"},
            text(job.model.pad_token, "TOKEN"),
            "",
            "The token with which the result's tokenizer pads; training pads nothing"},
       }},
      {"Data",
       {
           {{"data_path"},
            data_paths(job.data.path),
            "",
            "A data file, folder or glob, or several"},
           {{"datasets"},
            source_list(job.data.sources),
            "",
            R"(Several sources to mix, instead: [{"path": "a.jsonl", "weight": 2}, ...])"},
           {{"dataset_name"},
            text(job.data.dataset.name, "ID"),
            "",
            "A data set on the Hugging Face Hub, instead"},
           {{"dataset_config", "dataset_config_name"},
            text(job.data.dataset.config, "NAME"),
            "",
            "Which of its subsets, if it has several"},
           {{"dataset_revision"},
            text(job.data.dataset.revision, "NAME"),
            "main",
            "Its branch, tag or commit"},
           {{"dataset_train_split", "dataset_split"},
            text(job.data.dataset.train_split, "NAME"),
            "train",
            "Its split to train on; a+b joins two, and train[:100] is a slice"},
           {{"dataset_test_split"},
            text(job.data.dataset.test_split, "NAME"),
            "",
            "Its split to hold out; test, if the job evaluates and names no other data for that"},
           {{"eval_data_path"},
            data_paths(job.data.eval_path),
            "",
            "Held-out data, whose loss is reported"},
           {{"eval_datasets"},
            source_list(job.data.eval_sources),
            "",
            "Several held-out sources instead, each with a loss of its own"},
           {{"eval_fraction", "val_size", "val_set_size"},
            real(job.data.eval_fraction, {0, 1}),
            "0",
            "The share of the training rows to hold out instead"},
           {{"test_split_size"},
            share_or_count(job.data.eval_fraction),
            "",
            "The same, or from 1 up a number of examples"},
           {{"max_train_samples", "max_samples"},
            integer(job.data.max_train_rows, 1),
            "",
            "Use only the first rows of each source"},
           {{"max_eval_samples"},
            integer(job.data.max_eval_rows, 1),
            "",
            "The same for each held-out source"},
           {{"streaming", "dataset_streaming"},
            boolean(job.data.streams),
            "false",
            "Download and tokenize while training, and keep nothing; needs max_steps"},
           {{"buffer_size"},
            integer(job.data.stream_block_rows, 1, 1 << 24),
            "10000",
            "The rows of a stream that are tokenized and shuffled together"},
           {{"max_length", "max_seq_length", "model_max_length"},
            length_or_none(job.data.max_length),
            "1024",
            "Tokens per example, or none; plain text is split there, and anything else is cut"},
           {{"excess_length_strategy"},
            choice(job.data.excess_length, {{"truncate", ExcessLength::truncate},
                                            {"drop", ExcessLength::drop},
                                            {"raise", ExcessLength::raise}}),
            "truncate",
            "Whether a longer row is cut, left out or refused"},
           {{"max_prompt_length"},
            integer(job.data.max_prompt_length, 1),
            "",
            "dpo and kto: keep only so many tokens at the end of a prompt"},
           {{"packing"},
            boolean(job.data.packing),
            "false",
            "Join examples into rows of up to max_length tokens, which batch sizes then count"},
           {{"packing_in_order"},
            boolean(job.data.packs_in_order),
            "false",
            "Fill each of those rows with neighbouring examples, instead of those that fit best"},
           {{"instruction_style"},
            choice(job.data.instruction_style, {{"paragraphs", InstructionStyle::paragraphs},
                                                {"lines", InstructionStyle::lines},
                                                {"alpaca", InstructionStyle::alpaca}}),
            "paragraphs",
            "An instruction and its input become two paragraphs or lines of a message, or Alpaca's "
            "prompt"},
           {{"chat_template", "chat_template_path"},
            text(job.data.chat_template, "FILE|TEXT|NAME"),
            "",
            "A Jinja template to use instead of the model's, and to save with the result"},
           {{"dataset_text_field"},
            text(job.data.text_column, "COLUMN"),
            "",
            "Train on this column as plain text, whatever else the rows hold"},
           {{"ignore_columns"},
            columns(job.data.ignored_columns),
            "",
            "Columns to leave out, though their names say that they are content"},
           {{"column_templates"},
            mapping(job.data.column_templates),
            "",
            R"(Make each row from templates over its columns: {"user": "{{ q }}", "assistant": ...})"},
           {{"chat_template_kwargs"},
            mapping(job.data.template_variables),
            "",
            R"(Variables for the chat template, such as {"enable_thinking": false})"},
           {{"completion_only_loss"},
            boolean(job.data.completion_only_loss),
            "",
            "Learn only the completion; on for rows that have one"},
           {{"assistant_only_loss"},
            boolean(job.data.assistant_only_loss),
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
