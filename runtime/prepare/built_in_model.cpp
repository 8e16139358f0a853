#include <fmt/format.h>

#include <array>

#include "env/base/file.h"
#include "runtime/data/chat/tokenizer_files.h"
#include "runtime/data/encoding/cache.h"
#include "runtime/job/model/model_files.h"
#include "runtime/job/model/model_shape.h"
#include "runtime/prepare/data/job_data.h"
#include "runtime/tensors/random.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/tokenizer/byte_level.h"

namespace xlaunch {
namespace {

// The model's place in the cache. Raise the number with any change to its files.
constexpr const char* folder_name = "built-in-1";

// Ids 0 to 255 are the bytes, and these follow.
constexpr std::array<std::string_view, 4> special_tokens{"<|end|>", "<|system|>", "<|user|>",
                                                         "<|assistant|>"};

constexpr std::string_view config = R"({
  "architectures": ["LlamaForCausalLM"],
  "model_type": "llama",
  "vocab_size": 260,
  "hidden_size": 128,
  "intermediate_size": 512,
  "num_hidden_layers": 4,
  "num_attention_heads": 4,
  "num_key_value_heads": 2,
  "hidden_act": "silu",
  "max_position_embeddings": 1024,
  "rms_norm_eps": 1e-05,
  "rope_theta": 10000.0,
  "tie_word_embeddings": true,
  "bos_token_id": null,
  "eos_token_id": 256,
  "torch_dtype": "float32"
}
)";

constexpr std::string_view tokenizer_config = R"({
  "tokenizer_class": "PreTrainedTokenizerFast",
  "model_input_names": ["input_ids", "attention_mask"],
  "eos_token": "<|end|>",
  "pad_token": "<|end|>"
}
)";

constexpr std::string_view chat_template =
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}";

std::string tokenizer_json() {
  Value::Dict vocabulary;
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary.emplace_back(Value::string(std::string(tokenizer::spelling_of_byte(byte))),
                            Value::integer(byte));
  }
  std::string added;
  for (size_t i = 0; i < special_tokens.size(); ++i) {
    added += fmt::format(R"({}{{"id": {}, "content": "{}", "special": true, "normalized": false, )"
                         R"("single_word": false, "lstrip": false, "rstrip": false}})",
                         i > 0 ? ", " : "", vocabulary.size() + i, special_tokens[i]);
  }
  return fmt::format(
      R"({{"version": "1.0", "added_tokens": [{0}], "pre_tokenizer": {1}, "decoder": {1}, )"
      R"("model": {{"type": "BPE", "vocab": {2}, "merges": []}}}})",
      added,
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true})",
      jinja::to_json(Value::dict(std::move(vocabulary))));
}

// Norms start at 1, and matrices uniform with a standard deviation of 0.02.
std::string random_weights(const ModelConfig& model) {
  constexpr float width = 0.0693F;
  std::vector<TypedTensor> tensors;
  std::vector<float> values;
  for (const TensorShape& tensor : decoder_shape(model).tensors()) {
    tensors.push_back({tensor, DType::fp32});
    const RandomKey key = RandomKey().fold(tensor.name);
    for (int64_t i = 0, count = element_count(tensor.shape); i < count; ++i) {
      values.push_back(tensor.shape.size() == 1 ? 1 : (key.uniform(i) - 0.5F) * width);
    }
  }
  return make_safetensors_header(tensors).append(reinterpret_cast<const char*>(values.data()),
                                                 values.size() * sizeof(float));
}

void write_model(const fs::path& folder) {
  fs::create_directory(folder);
  write_file_atomically(folder / "config.json", config);
  write_file_atomically(folder / "tokenizer.json", tokenizer_json());
  write_file_atomically(folder / "tokenizer_config.json", tokenizer_config);
  write_file_atomically(folder / chat_template_file, chat_template);
  write_file_atomically(folder / single_weights_file,
                        random_weights(read_model_config(folder / "config.json")));
}

}  // namespace

fs::path built_in_model_folder() {
  return CacheEntry{cache_folder() / "models" / folder_name, write_model, open_model_files}
      .ensure();
}

}  // namespace xlaunch
