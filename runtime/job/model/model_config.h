#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace xlaunch {

// One matrix product of a layer. With `parts` it stacks the outputs of those modules of the files;
// without, it is the module `name`.
struct ProjectionName {
  std::string name;
  std::vector<std::string> parts;
};

// What transformers calls a decoder's modules; by default, Llama's. An empty name leaves that part
// out of the decoder.
struct DecoderNames {
  // Files that were saved without a head may lack this at the start of every name.
  std::string prefix = "model.";
  std::string embedding = "model.embed_tokens";
  std::string position_embedding;
  std::string embedding_norm;
  std::string layers = "model.layers";
  std::string final_norm = "model.norm";
  std::string head = "lm_head";

  // These follow layer(index).
  std::string attention_norm = "input_layernorm";
  ProjectionName qkv{"self_attn.qkv_proj",
                     {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}};
  std::string query_norm;  // with key_norm: an RMSNorm of each head
  std::string key_norm;
  ProjectionName attention_output{"self_attn.o_proj"};
  // Without it, a parallel MLP reads attention's norm.
  std::string mlp_norm = "post_attention_layernorm";
  ProjectionName up{"mlp.gate_up_proj", {"mlp.gate_proj", "mlp.up_proj"}};
  ProjectionName down{"mlp.down_proj"};

  // What PEFT adapts unless it is told otherwise.
  std::vector<std::string> adapter_targets{"q_proj", "v_proj"};

  std::string layer(int64_t index) const { return layers + "." + std::to_string(index) + "."; }
};

enum class NormKind { rms, layer };

enum class MlpKind { swiglu, gelu_erf, gelu_tanh };

// How a layer turns x into y.
enum class Wiring {
  sequential,       // h = x + attention(norm(x));        y = h + mlp(norm(h))
  normed_residual,  // h = norm(x) + attention(norm(x));  y = norm(h) + mlp(norm(h))
  parallel,         // y = x + attention(norm(x)) + mlp(norm(x))
};

// The parts and sizes of a decoder, as its family reads them from config.json. The defaults are
// Llama's parts.
struct ModelConfig {
  std::string model_type;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;

  int64_t max_positions = 0;
  // A longer example cannot be computed; otherwise it is only longer than the model was made for.
  bool positions_are_limited = false;
  // Radians per position for each rotated pair, with any scaling applied. Empty without RoPE.
  std::vector<float> rope_frequencies;
  // One for each head. Empty without ALiBi.
  std::vector<float> alibi_slopes;
  // How many tokens each layer's queries see, with 0 for all. Empty if no layer has a window.
  std::vector<int64_t> windows;
  // Scores are multiplied by score_gain / sqrt(head_dim), and perhaps by 1 / (layer + 1).
  double score_gain = 1;
  bool scores_shrink_with_depth = false;

  NormKind norm = NormKind::rms;
  float norm_epsilon = 0;
  MlpKind mlp = MlpKind::swiglu;
  Wiring wiring = Wiring::sequential;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;
  // Its embedding row gets no gradient from lookups.
  std::optional<int64_t> pad_token_id;

  float embedding_dropout = 0;
  float attention_dropout = 0;  // of the softmax's weights
  float attention_output_dropout = 0;
  float mlp_output_dropout = 0;  // in a parallel layer, of the sum of both outputs

  DecoderNames names;
  // The rows of qkv go by KV head: its queries, its key, its value.
  bool interleaved_qkv = false;
  // Files hold a layer's matrices as [inputs, outputs].
  bool transposed_weights = false;

  const std::string& head_name() const { return tied_head ? names.embedding : names.head; }
};

// Reads a config of transformers v4 or v5. Refuses an architecture or a value that is not
// implemented, by name.
ModelConfig read_model_config(const std::filesystem::path& config_json);

// Examples longer than the model was made for get a notice, or a refusal if it cannot compute them.
void check_length(const ModelConfig& model, int64_t longest, const std::string& data_name);

}  // namespace xlaunch
