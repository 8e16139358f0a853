#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace xlaunch {

// Where the model comes from. An empty string means that the setting was not given.
struct ModelSpec {
  std::string name_or_path;
  std::string revision;
  std::string cache_dir;
  bool local_files_only = false;
  // To add to the tokenizer: these, then those in the file.
  std::vector<std::string> special_tokens;
  std::string special_tokens_path;
  // To replace the tokenizer's own.
  std::string eos_token;
  std::string pad_token;
};

// A data set on the Hub.
struct DatasetSpec {
  std::string name;
  std::string config;
  std::string revision;
  std::string train_split;
  std::string test_split;
};

// The most tokens that an example may have; as max_length, it cuts nothing.
inline constexpr int64_t longest_example = 1 << 24;

// What the rows of the data hold, and what becomes of each.
enum class RowForm {
  lessons,            // text or conversations: examples with their targets
  preferences,        // a chosen and a rejected answer: one row of two examples
  ranked,             // the same, to be scored whole
  labelled,           // an answer that is good or bad
  prompts,            // an example without targets, after which the model is to go on
  prompts_or_lessons  // the latter for a row that has an answer
};

// What becomes of a row that is longer than max_length.
enum class ExcessLength { truncate, drop, raise };

// How a row of instruction, input and output is put to the model.
enum class InstructionStyle {
  paragraphs,  // as a user's message, or in Alpaca's prompt if the model has no chat template
  lines,       // the same, with one line break between the instruction and the input
  alpaca       // always in Alpaca's prompt
};

// Where the rows come from, and how they become examples.
struct DataSpec {
  RowForm form = RowForm::lessons;
  // The prompts are only to be answered, so nothing reads their other columns.
  bool only_asks = false;
  std::string path;
  DatasetSpec dataset;
  std::string eval_path;
  // Lists of sources as JSON, which parse_sources reads.
  std::string sources;
  std::string eval_sources;
  // From 1 up, it is a number of examples.
  double eval_fraction = 0;
  // Of each source.
  std::optional<int64_t> max_train_rows;
  std::optional<int64_t> max_eval_rows;
  bool streams = false;
  int64_t stream_block_rows = 0;
  int64_t max_length = 0;
  std::optional<int64_t> max_prompt_length;
  ExcessLength excess_length = ExcessLength::truncate;
  bool packing = false;
  bool packs_in_order = false;
  InstructionStyle instruction_style = InstructionStyle::paragraphs;
  // A file, the template itself, or the name of one.
  std::string chat_template;
  // For the template, unless a row has its own of that name. Each value is as it was written.
  std::map<std::string, std::string> template_variables;
  std::string text_column;
  std::vector<std::string> ignored_columns;
  // If any, the columns that replace a row's own, each from a template over those.
  std::map<std::string, std::string> column_templates;
  // Empty: true for the rows that have such a part.
  std::optional<bool> completion_only_loss;
  std::optional<bool> assistant_only_loss;
  bool skip_bad_rows = false;

  bool is_named() const { return !path.empty() || !dataset.name.empty() || !sources.empty(); }
  bool names_held_out() const {
    return !eval_path.empty() || !eval_sources.empty() || eval_fraction > 0;
  }
};

}  // namespace xlaunch
