#include "runtime/spec/model_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "env/error.h"
#include "env/json.h"

namespace xlaunch {

namespace {

// One object of config.json. A null counts as absent.
class Section {
 public:
  Section(const Json& json, std::string file) : json_(json), file_(std::move(file)) {}

  const Json* find(const char* key) const {
    const auto found = json_.find(key);
    return found == json_.end() || found->is_null() ? nullptr : &*found;
  }

  [[noreturn]] void reject(const char* key, std::string_view remedy) const {
    const Json* value = find(key);
    refuse("{}: {} is {:.80}; {}", file_, key, value != nullptr ? value->dump() : "missing",
           remedy);
  }

  double number(const char* key, std::optional<double> fallback = {}) const {
    const Json* value = find(key);
    if (value == nullptr && fallback) return *fallback;
    if (value == nullptr || !value->is_number() || *value < 0) {
      reject(key, "it must be a number of at least 0");
    }
    return *value;
  }

  double positive(const char* key, std::optional<double> fallback = {}) const {
    const double value = number(key, fallback);
    if (value == 0) reject(key, "it must be above 0");
    return value;
  }

  int64_t size(const char* key, int64_t most, std::optional<int64_t> fallback = {}) const {
    const Json* value = find(key);
    if (value == nullptr && fallback) return *fallback;
    const double size = value != nullptr && value->is_number() ? value->get<double>() : 0;
    if (size < 1 || size > static_cast<double>(most) || size != std::floor(size)) {
      reject(key, fmt::format("it must be a whole number from 1 to {}", most));
    }
    return static_cast<int64_t>(size);
  }

  bool flag(const char* key) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_boolean()) reject(key, "it must be true or false");
    return value != nullptr && value->get<bool>();
  }

  std::string word(const char* key, const std::string& fallback) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_string()) reject(key, "it must be a string");
    return value != nullptr ? value->get<std::string>() : fallback;
  }

  Section section(const char* key) const {
    static const Json empty = Json::object();
    const Json* value = find(key);
    if (value != nullptr && !value->is_object()) reject(key, "it must be an object");
    return {value != nullptr ? *value : empty, file_};
  }

 private:
  const Json& json_;
  std::string file_;
};

// Llama 3 slows the long waves, keeps the short ones, and blends those between.
float stretch_for_llama3(float frequency, const Section& rope) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high <= low) rope.reject("high_freq_factor", "it must be above low_freq_factor");
  const double turns =
      rope.positive("original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

std::vector<float> rope_frequencies(const Section& config, int64_t head_dim) {
  const Section rope =
      config.section(config.find("rope_scaling") != nullptr ? "rope_scaling" : "rope_parameters");
  for (const Section* section : {&config, &rope}) {
    if (section->number("partial_rotary_factor", 1) != 1) {
      section->reject("partial_rotary_factor", "only 1 is implemented");
    }
  }
  const char* type_key = rope.find("rope_type") != nullptr ? "rope_type" : "type";
  const std::string type = rope.word(type_key, "default");
  if (type != "default" && type != "linear" && type != "llama3") {
    rope.reject(type_key, "the rope scalings implemented are default, linear and llama3");
  }
  const auto theta =
      static_cast<float>(rope.positive("rope_theta", config.positive("rope_theta", 10000)));

  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_dim; i += 2) {
    float frequency = 1 / std::pow(theta, static_cast<float>(i) / static_cast<float>(head_dim));
    if (type == "linear") frequency /= static_cast<float>(rope.positive("factor"));
    if (type == "llama3") frequency = stretch_for_llama3(frequency, rope);
    frequencies.push_back(frequency);
  }
  return frequencies;
}

void check_architecture(const Section& config) {
  if (config.word("model_type", "") != "llama") {
    config.reject("model_type",
                  "the only architecture implemented is \"llama\", so choose such a model");
  }
  const std::string activation = config.word("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    config.reject("hidden_act", "only silu is implemented");
  }
  if (config.find("quantization_config") != nullptr) {
    config.reject("quantization_config", "use the model's unquantised weights");
  }
}

}  // namespace

ModelConfig read_model_config(const std::filesystem::path& config_json) {
  const Json json = read_json_object(config_json, size_t{1} << 20);
  const Section config(json, config_json.string());
  check_architecture(config);

  ModelConfig model;
  model.model_type = config.word("model_type", "");
  model.vocab_size = config.size("vocab_size", 1 << 24);
  model.hidden_size = config.size("hidden_size", 1 << 18);
  model.intermediate_size = config.size("intermediate_size", 1 << 20);
  model.layers = config.size("num_hidden_layers", 1 << 12);
  model.heads = config.size("num_attention_heads", 1 << 12);
  model.kv_heads = config.size("num_key_value_heads", 1 << 12, model.heads);
  model.head_dim = config.size("head_dim", 1 << 12, model.hidden_size / model.heads);
  model.max_positions = config.size("max_position_embeddings", 1 << 30, 2048);
  model.norm_epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  model.attention_dropout = static_cast<float>(config.number("attention_dropout", 0));
  model.attention_bias = config.flag("attention_bias");
  model.mlp_bias = config.flag("mlp_bias");
  model.tied_head = config.flag("tie_word_embeddings");

  if (model.heads % model.kv_heads != 0) {
    config.reject("num_key_value_heads",
                  fmt::format("it must divide the {} attention heads", model.heads));
  }
  if (model.head_dim == 0 || model.head_dim % 2 != 0) {
    refuse("{}: heads are {} wide, and rotary positions need an even width; correct head_dim",
           config_json.string(), model.head_dim);
  }
  if (model.attention_dropout >= 1) config.reject("attention_dropout", "it must be below 1");
  if (const Json* pad = config.find("pad_token_id")) {
    if (!pad->is_number_integer() || *pad >= model.vocab_size || *pad < -model.vocab_size) {
      config.reject("pad_token_id", "it must be a token's id, or null");
    }
    // Early Llama configs say -1, which PyTorch counts from the end.
    model.pad_token_id = (pad->get<int64_t>() + model.vocab_size) % model.vocab_size;
  }
  model.rope_frequencies = rope_frequencies(config, model.head_dim);
  return model;
}

}  // namespace xlaunch
