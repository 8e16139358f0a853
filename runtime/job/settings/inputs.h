#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

// The launcher hands the prepare step's result to the workers in this variable.
inline constexpr const char* inputs_variable = "XLAUNCH_INPUTS";

// How much there is to train on.
struct DataSize {
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t longest = 0;
};

// What cutting examples to max_length took from them.
struct Cut {
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t targets = 0;  // those of `tokens` that would have been learnt
  int64_t answers = 0;  // that lost their end, or are lost whole
};

// "2 examples cut to max_length, losing 30 tokens, 12 of them from 1 answer"
std::string describe(const Cut& cut);

// What examples depend on, apart from their rows and the settings.
struct EncodingBasis {
  std::filesystem::path folder;
  int64_t vocab_size = 0;
  // As RowEncoding takes them.
  std::vector<int32_t> fixed_stops;
  int64_t positions = 0;  // 0: without a limit
};

// The held-out examples of one source, which follow those of the source before.
struct HeldOutPart {
  std::string label;
  int64_t examples = 0;

  // Among the figures of an evaluation.
  std::string figure() const { return label + "_loss"; }
};

// What the prepare step left on this node: a checked model folder and tokenized examples.
struct Inputs {
  std::string model_name;  // for people
  std::string data_name;
  // Absolute paths.
  std::filesystem::path model_folder;
  std::filesystem::path train_examples;
  std::filesystem::path eval_examples;  // empty without held-out data
  // The quick start could not reach the Hub, and trains its small built-in model from scratch.
  bool built_in_model = false;
  DataSize train_size;
  // Of pairs: the same, with the tokens that both answers begin with counted once. Else empty.
  DataSize pair_size;
  Cut train_cut;
  // Examples::fingerprint() of the two, and the tokens of the longest held-out example.
  std::string train_fingerprint;
  std::string eval_fingerprint;
  int64_t eval_longest = 0;
  // Empty unless there are several.
  std::vector<HeldOutPart> eval_parts;
  EncodingBasis encoding;
  // A hash of the files of a stream, of which `train_examples` holds only the first block.
  std::string stream_identity;
  // Held-out examples that are among the training examples too.
  int64_t held_out_overlap = 0;
  // The model's commit, if it came from the Hub.
  std::string model_commit;
  // Tokens whose rows an adapter must train so that it can tell them apart, in ascending order.
  std::vector<int64_t> trained_tokens;
  // Whether any training or held-out row is a prompt without an answer.
  bool has_prompts = false;
  // The tokens that end a completion. Empty unless the job generates.
  std::vector<int32_t> stop_tokens;
  // Checked model folders. The reward models are by their entries in reward_funcs.
  std::filesystem::path teacher_folder;
  std::map<std::string, std::filesystem::path> reward_folders;

  static Inputs parse(std::string_view text);
  std::string serialize() const;
};

}  // namespace xlaunch
