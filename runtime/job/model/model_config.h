#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "env/base/json.h"
#include "runtime/job/model/block_shape.h"
#include "runtime/job/model/model_shape.h"

namespace xlaunch {

// What transformers calls the modules around the blocks; by default, Llama's.
struct DecoderNames {
  // Files that were saved without a head may lack this at the start of every name.
  std::string prefix = "model.";
  std::string embedding = "model.embed_tokens";
  std::string position_embedding;  // empty if the model has none
  std::string layers = "model.layers";
  std::string head = "lm_head";
  // Parts of names that some files spell otherwise, such as {".mlp.", ".block_sparse_moe."}. Files
  // may also hold a matrix for each expert, and that needs no entry here.
  std::vector<std::pair<std::string, std::string>> spellings;

  // Files may hold tensors with these parts in their names that the model does not use. Other
  // programs expect them, so results carry them.
  std::vector<std::string> idle_parts;

  // What PEFT adapts unless it is told otherwise.
  std::vector<std::string> adapter_targets{"q_proj", "v_proj"};
};

// How a model that was published in few bits holds its matrices.
struct Packing {
  // Of kind none for any other model. It has no columns.
  RowFormat format;
  // In fp8, so many rows share a scale. A block of the largest size is the whole matrix.
  int64_t block_rows = 1;
  // The tensors that are packed: by the config's rules, until the files have been opened.
  std::set<std::string> tensors;

  bool is_used() const { return format.kind != Quantization::none; }
};

// A decoder, as its family reads it from config.json: an embedding, a list of blocks, and a head.
struct ModelConfig {
  // Appends a block of any kind. Set `hidden_size` and `names` first.
  template <class Kind>
  void add_block(const Kind& kind) {
    const std::string prefix = names.layers + "." + std::to_string(blocks.size()) + ".";
    kind.declare(blocks.emplace_back(BlockShape{prefix, hidden_size, kind}));
  }

  const std::string& head_name() const { return tied_head ? names.embedding : names.head; }

  std::string model_type;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_positions = 0;
  // A longer example cannot be computed; otherwise it is only longer than the model was made for.
  bool positions_are_limited = false;

  // Its embedding row gets no gradient from lookups.
  std::optional<int64_t> pad_token_id;
  // Multiplies the embedding's rows, but not a tied head's.
  float embedding_scale = 1;
  std::optional<NormShape> embedding_norm;
  float embedding_dropout = 0;
  // A block that runs in the embedding's stage, such as one that makes inputs for the others.
  std::optional<BlockShape> prelude;
  std::vector<BlockShape> blocks;
  NormShape final_norm;
  bool tied_head = false;
  // A sequence classifier's head gives one score, at an example's last token but `unscored_token`.
  bool is_classifier = false;
  std::optional<int64_t> unscored_token;
  // Of the loss that keeps a mixture's experts equally busy, unless the job gives another.
  double balance_weight = 0;
  // Unless this is 0, each logit z becomes logit_cap * tanh(z / logit_cap).
  float logit_cap = 0;

  // Its pretrained activations exceed fp16's range.
  bool overflows_fp16 = false;

  DecoderNames names;
  // As in FamilyTraits.
  bool has_towers = false;
  // Files hold the blocks' projections as [inputs, outputs].
  bool transposed_weights = false;
  Packing packing;
  // The values that change the mathematics and that the weights do not show. Checkpoints hold its
  // hash, to refuse another model, so a released family must keep its text.
  std::string signature;
};

class ConfigSection;

// What is read of a family's config before its own function runs.
struct FamilyTraits {
  std::optional<int64_t> default_vocab_size;
  // The model also has towers for other media. Its text model's config is the section text_config,
  // and its modules' names begin with "model.language_model.".
  bool has_towers = false;
};

// Defining one outside any function adds a family. `read` fills in all of a ModelConfig but
// model_type and vocab_size, with transformers' defaults for the keys that a config leaves out.
struct ModelFamily {
  using Read = void(const ConfigSection& config, ModelConfig& model);
  ModelFamily(std::string_view model_type, Read* read, const FamilyTraits& traits = {});
};

// Reads a config of transformers v4 or v5. Refuses an architecture or a value that is not
// implemented, by name.
ModelConfig read_model_config(const std::filesystem::path& config_json);
// The same for a config that is in no file. Messages call it `place`.
ModelConfig read_model_config(const Json& json, const std::string& place);

// A GPU's fast products and wide loads need rows of logits that begin at aligned addresses.
inline constexpr int64_t vocabulary_multiple = 64;

// A stage for the embedding, one for each block, and one for the final norm with the head.
ModelShape decoder_shape(const ModelConfig& config);

// Refuses a size that some block cannot be split by, naming those that all can.
void check_tensor_size(const ModelConfig& model, int64_t tensor_size);

// Examples longer than the model was made for get a notice, or a refusal if it cannot compute them.
void check_length(const ModelConfig& model, int64_t longest, const std::string& data_name);

}  // namespace xlaunch
