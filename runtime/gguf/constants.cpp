// A model's sizes and constants, under llama.cpp's keys. Much is fixed in its code for each
// architecture, and a model that differs in that is refused.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "runtime/gguf/architecture.h"
#include "runtime/job/model/expert_shapes.h"

namespace xlaunch::gguf {
namespace {

bool is_near(double one, double other) {
  return std::abs(one - other) <= 1e-4 * std::abs(other);
}

class ModelDescriber {
 public:
  ModelDescriber(const ModelFiles& model, Header& header)
      : config_(model.config),
        architecture_(architecture_of(config_)),
        header_(header),
        json_(read_json_object(model.folder / "config.json")) {
    if (json_.contains("text_config")) json_ = Json(json_["text_config"]);
  }

  std::vector<Tensor> describe() {
    const AttentionShape& attention = attention_of(config_.blocks.front());
    header_.add_text("general.architecture", architecture_.name);
    count("vocab_size", config_.vocab_size);
    count("embedding_length", config_.hidden_size);
    count("block_count", std::ssize(config_.blocks));
    count("attention.head_count", attention.heads);
    count("attention.head_count_kv", attention.kv_heads);
    count("attention.key_length", attention.head_dim);
    count("attention.value_length", attention.head_dim);
    real("attention.layer_norm_rms_epsilon", config_.final_norm.epsilon);
    if (architecture_.name == "gemma2") {
      require(attention.soft_cap > 0 && config_.logit_cap > 0, "without soft caps");
      real("attn_logit_softcapping", attention.soft_cap);
    }
    if (config_.logit_cap > 0) real("final_logit_softcapping", config_.logit_cap);
    describe_mlp();
    describe_windows();
    describe_positions();
    return std::move(tensors_);
  }

 private:
  std::string key(std::string_view name) const {
    return fmt::format("{}.{}", architecture_.name, name);
  }
  void count(std::string_view name, int64_t value) { header_.add_count(key(name), value); }
  void real(std::string_view name, double value) { header_.add_real(key(name), value); }

  void require(bool is_met, std::string_view what) const {
    if (is_met) return;
    refuse("llama.cpp's {} cannot run a model {}; export a folder instead", architecture_.name,
           what);
  }

  void describe_mlp() {
    const std::any& kind = config_.blocks.front().kind;
    const auto is_alike = [&](const BlockShape& block) { return block.kind.type() == kind.type(); };
    require(std::ranges::all_of(config_.blocks, is_alike), "with experts in only some layers");
    if (const auto* layer = std::any_cast<SparseLayerShape>(&kind)) {
      require(layer->mlp.router.normalizes, "whose experts' weights do not add up to 1");
      count("feed_forward_length", layer->mlp.experts.width);
      count("expert_feed_forward_length", layer->mlp.experts.width);
      count("expert_count", layer->mlp.experts.count);
      count("expert_used_count", layer->mlp.experts.choices);
      return;
    }
    const auto* sandwich = std::any_cast<SandwichLayerShape>(&kind);
    const MlpShape& mlp =
        sandwich != nullptr ? sandwich->mlp : std::any_cast<const SequentialLayerShape&>(kind).mlp;
    require((mlp.kind == MlpKind::geglu) == architecture_.name.starts_with("gemma"),
            "with another activation");
    count("feed_forward_length", mlp.width);
  }

  // An architecture without windows is right up to the window's length.
  void describe_windows() {
    const int64_t period = architecture_.window_period;
    int64_t window = 0;
    for (const BlockShape& block : config_.blocks)
      window = std::max(window, attention_of(block).window);
    for (int64_t i = 0; i < std::ssize(config_.blocks); ++i) {
      const AttentionShape& attention = attention_of(config_.blocks[i]);
      require(period == 0 || attention.window == ((i + 1) % period == 0 ? 0 : window),
              "with windows in other layers than usual");
      const bool lacks_rope = architecture_.name == "smollm3" && (i + 1) % 4 == 0;
      require(attention.rope.frequencies.empty() == lacks_rope,
              "with RoPE in other layers than usual");
    }
    const bool is_cut = period == 0 && window > 0 && window < config_.max_positions;
    if (is_cut) {
      notice(
          "llama.cpp's {} has no sliding window, so the file's context is the window's {} tokens",
          architecture_.name, window);
    }
    count("context_length", is_cut ? window : config_.max_positions);
    if (period > 0 || architecture_.name == "phi3") {
      count("attention.sliding_window", period > 0 ? window : 0);
    }
  }

  // Of the layers that see all tokens, or of the others.
  Json rope_section(bool slides) const {
    if (!slides && json_.value("rope_scaling", Json()).is_object()) return json_["rope_scaling"];
    Json all = json_.value("rope_parameters", Json::object());
    const char* type = slides ? "sliding_attention" : "full_attention";
    return all.contains(type) ? all[type] : all.is_object() ? all : Json::object();
  }

  // The family's default is not in the config, and shows in the first two frequencies.
  double base_of(const RopeShape& rope, bool slides) const {
    const bool has_own_key = slides && architecture_.name == "gemma3";
    const Json given = rope_section(slides).value(
        "rope_theta", json_.value(has_own_key ? "rope_local_base_freq" : "rope_theta", Json()));
    if (given.is_number()) return given.get<double>();
    const std::vector<float>& frequencies = rope.frequencies;
    return std::pow(double{frequencies.at(0)} / frequencies.at(1), frequencies.size());
  }

  // What each frequency of the plain RoPE was divided by.
  static std::vector<float> divisors_of(const std::vector<float>& frequencies, double base) {
    std::vector<float> divisors;
    for (const float frequency : frequencies) {
      const double place =
          static_cast<double>(divisors.size()) / static_cast<double>(frequencies.size());
      divisors.push_back(static_cast<float>(std::pow(base, -place) / frequency));
    }
    return divisors;
  }

  void add_vector(std::string name, std::vector<float> values) {
    tensors_.push_back(
        {.name = std::move(name), .shape = {std::ssize(values)}, .values = std::move(values)});
  }

  // Returns the gain of the scores that llama.cpp derives from it.
  double describe_yarn(const Json& section) {
    require(section.value("beta_fast", 32.0) == 32 && section.value("beta_slow", 1.0) == 1 &&
                section.value("truncate", true) && section.value("factor", Json()).is_number(),
            "with such settings of YaRN");
    const double factor = section["factor"];
    header_.add_text(key("rope.scaling.type"), "yarn");
    real("rope.scaling.factor", factor);
    count("rope.scaling.original_context_length",
          section.value("original_max_position_embeddings", config_.max_positions));
    return std::pow(1 + 0.1 * std::log(std::max(factor, 1.0)), 2);
  }

  void describe_positions() {
    const int64_t layers = std::ssize(config_.blocks);
    const int64_t period = architecture_.window_period;
    const AttentionShape& attention =
        attention_of(config_.blocks[std::clamp<int64_t>(period - 1, 0, layers - 1)]);
    const RopeShape& rope = attention.rope;
    const double base = base_of(rope, /*slides=*/false);
    count("rope.dimension_count", 2 * std::ssize(rope.frequencies));
    real("rope.freq_base", base);
    if (period > 0) real("rope.freq_base_swa", base_of(attention_of(config_.blocks[0]).rope, true));

    const Json section = rope_section(/*slides=*/false);
    const std::vector<float> divisors = divisors_of(rope.frequencies, base);
    const auto is_as_first = [&](float divisor) { return is_near(divisor, divisors.front()); };
    double gain = 1;
    if (!rope.long_frequencies.empty()) {
      require(architecture_.name == "phi3", "with LongRoPE");
      count("rope.scaling.original_context_length", rope.longest_short);
      real("rope.scaling.attn_factor", rope.gain * std::sqrt(gain = attention.score_gain));
      add_vector("rope_factors_long.weight", divisors_of(rope.long_frequencies, base));
      add_vector("rope_factors_short.weight", divisors);
    } else if (section.value("rope_type", section.value("type", Json())) == "yarn") {
      gain = describe_yarn(section);
    } else if (!std::ranges::all_of(divisors, is_as_first)) {
      require(architecture_.name == "llama", "with this scaling of RoPE");
      add_vector("rope_freqs.weight", divisors);
    } else if (!is_near(divisors.front(), 1)) {
      header_.add_text(key("rope.scaling.type"), "linear");
      real("rope.scaling.factor", divisors.front());
    }
    // It knows Gemma's largest sizes, which scale their scores otherwise, by their depth.
    if (architecture_.name == (layers == 46 ? "gemma2" : layers == 62 ? "gemma3" : "")) {
      gain = std::sqrt(static_cast<double>(attention.head_dim * attention.heads) /
                       static_cast<double>(config_.hidden_size));
    }
    require(is_near(attention.score_gain, gain), "whose attention scores have this scale");
  }

  const ModelConfig& config_;
  const Architecture& architecture_;
  Header& header_;
  Json json_;
  std::vector<Tensor> tensors_;
};

}  // namespace

std::vector<Tensor> describe_model(const ModelFiles& model, Header& header) {
  return ModelDescriber(model, header).describe();
}

}  // namespace xlaunch::gguf
