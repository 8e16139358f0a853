#pragma once

// The half of a block that needs no Torch. A kind of block is a struct of sizes and names with
//
//   void declare(BlockShape& block) const;
//
// and so is each part that kinds are made of. runtime/blocks/block.h has the other half.

#include <any>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/job/model/mixer_heads.h"
#include "runtime/job/model/model_shape.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

// A number of elements for each token, in the type that the model computes in.
struct Width {
  int64_t whole = 0;  // every rank of the tensor axis holds these
  int64_t split = 0;  // and its share of these

  int64_t on_rank(int64_t tensor_size) const { return whole + divide_up(split, tensor_size); }
};

// Things that tensor parallelism deals out whole, so that its size must divide their count.
struct Undivided {
  int64_t count = 0;
  std::string plural;
};

// What the choice of an attention kernel depends on.
struct AttentionSize {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  float dropout = 0;
  bool interleaved = false;

  auto operator<=>(const AttentionSize&) const = default;
};

// What generation keeps of a sequence's tokens so far. The ranks of the tensor axis split it all.
struct CacheShape {
  // Elements in the type that the model computes in.
  int64_t per_token = 0;
  int64_t per_sequence = 0;
  // Elements in fp32.
  int64_t exact_per_sequence = 0;
  // Unless this is 0, what is kept of a sequence is void once that grows beyond so many tokens.
  int64_t valid_tokens = 0;
};

struct ExpertsShape;

// One block of a model, as its kind declared it. It maps [tokens, hidden_size] to the same.
struct BlockShape {
  // Adds a parameter of one tensor that is not split, and decays. `name` follows the prefix.
  ParameterShape& add(const std::string& name, Shape shape);
  // For a part that looks along an example through bundles, as runtime/blocks/prefixes/bundle.h has
  // them, once it has declared what it keeps.
  void read_bundles(const MixerHeads& heads);

  std::string prefix;  // "model.layers.3."
  int64_t hidden_size = 0;
  // The struct that declared the rest. Its type chooses the equations.
  std::any kind;

  // Checkpoints hold them in this order.
  std::vector<ParameterShape> parameters;
  std::vector<Undivided> undivided;
  // Why tensor parallelism cannot split the block at all. Empty if it can.
  std::string why_unsplit;
  // Those for which a GPU may race its kernels.
  std::vector<AttentionSize> attentions;
  // Null if it has none. They are all that a rank without rows computes of the block.
  std::shared_ptr<const ExpertsShape> experts;
  // Whether it has dropout, or other noise that each example draws for itself in training.
  bool is_noisy = false;
  // A block that also looks along an example in some other way must clear this.
  bool reads_bundles = false;
  MixerHeads mixer;

  // Whether all that follows the mixer runs in tiles, as runtime/blocks/long_rows/tiles.h has them.
  bool has_tiles = false;

  // Activations.
  Width kept;     // from the forward pass to the backward pass
  Width cheap;    // kept too, unless the backward pass computes them again
  Width passing;  // what the backward pass holds besides, at its fullest
  Width handed;   // what it hands to later blocks, which recomputation keeps too
  Width mixing;   // the part of `kept` that is the mixer's

  CacheShape cache;
};

// The parts. Their names are those of transformers' modules, after the block's prefix.

enum class NormKind {
  rms,
  layer,
  rms_plus_one,  // an RMSNorm that scales by 1 + weight
};

// A norm of the hidden state.
struct NormShape {
  void declare(BlockShape& block) const;

  std::string name;
  NormKind kind = NormKind::rms;
  float epsilon = 0;
};

// One matrix product. With `modules` it stacks the outputs of those modules of the files; without,
// it is the module `name`.
struct LinearShape {
  // `outputs` are the widths of what it computes side by side.
  void declare(BlockShape& block, int64_t inputs, const Shape& outputs, Split split) const;

  std::string name;
  std::vector<std::string> modules;
  bool has_bias = false;
};

// An RMSNorm of each head's query, and one of each key.
struct HeadNormsShape {
  std::string query;
  std::string key;
  float epsilon = 0;
  NormKind kind = NormKind::rms;
  // All heads of a token are normalised as one vector, and each has weights of its own.
  bool spans_heads = false;
};

// Rotary positions. They turn the first 2 * frequencies.size() elements of each query and key.
struct RopeShape {
  // Radians per position for each pair, with any scaling applied. Empty without RoPE.
  std::vector<float> frequencies;
  // Multiplies the turned elements.
  float gain = 1;
  // LongRoPE: the frequencies of an example with more than `longest_short` tokens.
  std::vector<float> long_frequencies;
  int64_t longest_short = 0;
};

// Causal self-attention with grouped heads, and the projections before and after it.
struct AttentionShape {
  void declare(BlockShape& block) const;
  // The part of that which counts the keys and values that generation keeps.
  void declare_cache(BlockShape& block) const;

  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  LinearShape qkv;
  LinearShape output;
  // The rows of qkv go by KV head: its queries, its key, its value.
  bool interleaved = false;
  std::optional<HeadNormsShape> head_norms;
  // In qkv a gate follows each head's query. Its sigmoid multiplies the head's output.
  bool is_gated = false;
  // The name of a learnt score for each head, which joins every softmax and has no value.
  std::string sinks;

  RopeShape rope;
  // One for each head. Empty without ALiBi.
  std::vector<float> alibi_slopes;
  // How many tokens a query sees, with 0 for all.
  int64_t window = 0;
  // Scores are multiplied by score_gain / sqrt(head_dim).
  double score_gain = 1;
  float dropout = 0;  // of the softmax's weights
  // Unless this is 0, each score s then becomes soft_cap * tanh(s / soft_cap).
  float soft_cap = 0;
};

// geglu is SwiGLU with GELU, by tanh, in place of silu.
enum class MlpKind { swiglu, gelu_erf, gelu_tanh, geglu };

constexpr bool has_gate(MlpKind kind) {
  return kind == MlpKind::swiglu || kind == MlpKind::geglu;
}

// down(activation(up(x))). If the activation has a gate, `up` computes that too.
struct MlpShape {
  void declare(BlockShape& block) const;

  int64_t width = 0;
  MlpKind kind = MlpKind::swiglu;
  LinearShape up;
  LinearShape down;
};

}  // namespace xlaunch
