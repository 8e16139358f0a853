// A model's sizes and constants, under llama.cpp's keys. Much is fixed in its code for each
// architecture, and a model that differs in that is refused.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "runtime/gguf/architecture.h"
#include "runtime/gguf/layers.h"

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
    for (const BlockShape& block : config_.blocks) {
      if (const AttentionShape* attention = layers_.emplace_back(block).attention) {
        attentions_.push_back(*attention);
      }
    }
  }

  std::vector<Tensor> describe() {
    require(!attentions_.empty(), "without attention");
    const AttentionShape& attention = attentions_.back();
    header_.add_text("general.architecture", architecture_.name);
    count("vocab_size", config_.vocab_size);
    count("embedding_length", config_.hidden_size);
    count("block_count", std::ssize(config_.blocks));
    count("attention.head_count", attention.heads);
    each_layer("attention.head_count_kv", [&](const LayerParts& layer) {
      return (layer.attention != nullptr ? *layer.attention : attention).kv_heads;
    });
    count("attention.key_length", attention.head_dim);
    count("attention.value_length", attention.head_dim);
    real("attention.layer_norm_rms_epsilon", config_.final_norm.epsilon);
    if (architecture_.name == "gemma2") {
      require(attention.soft_cap > 0 && config_.logit_cap > 0, "without soft caps");
      real("attn_logit_softcapping", attention.soft_cap);
    }
    if (config_.logit_cap > 0) real("final_logit_softcapping", config_.logit_cap);
    describe_mlp();
    if (architecture_.name.starts_with("qwen35")) describe_delta_rule();
    if (architecture_.name == "gemma4") {
      describe_gemma4();
    } else {
      describe_windows();
      describe_positions();
    }
    return std::move(tensors_);
  }

 private:
  std::string key(std::string_view name) const {
    return fmt::format("{}.{}", architecture_.name, name);
  }
  void count(std::string_view name, int64_t value) { header_.add_count(key(name), value); }
  void real(std::string_view name, double value) { header_.add_real(key(name), value); }

  // One number if all layers have the same, since not every architecture takes a list.
  void each_layer(std::string_view name,
                  const std::function<int64_t(const LayerParts&)>& number_of) {
    std::vector<int32_t> numbers;
    numbers.reserve(layers_.size());
    for (const LayerParts& layer : layers_) {
      numbers.push_back(static_cast<int32_t>(number_of(layer)));
    }
    if (std::ranges::count(numbers, numbers.front()) == std::ssize(numbers)) {
      return count(name, numbers.front());
    }
    header_.add_list(key(name), numbers);
  }

  void require(bool is_met, std::string_view what) const {
    if (is_met) return;
    refuse("llama.cpp's {} cannot run a model {}; export a folder instead", architecture_.name,
           what);
  }

  void describe_mlp() {
    const LayerParts& first = layers_.front();
    const auto is_alike = [&](const LayerParts& layer) {
      return (layer.sparse == nullptr) == (first.sparse == nullptr);
    };
    require(std::ranges::all_of(layers_, is_alike), "with experts in only some layers");
    each_layer("feed_forward_length", [](const LayerParts& layer) {
      return layer.sparse != nullptr ? layer.sparse->experts.width : layer.mlp->width;
    });
    if (first.sparse != nullptr) {
      require(first.sparse->router.normalizes, "whose experts' weights do not add up to 1");
      if (const auto& shared = first.sparse->shared) {
        count("expert_shared_feed_forward_length", shared->mlp.width);
      }
    } else {
      require((first.mlp->kind == MlpKind::geglu) == architecture_.name.starts_with("gemma"),
              "with another activation");
    }
    const auto& experts = config_.blocks.front().experts;
    if (!experts) return;
    require(experts->kind != ExpertKind::clamped ||
                (is_near(experts->steepness, 1.702) && experts->limit == 7),
            "with another activation");
    count("expert_feed_forward_length", experts->width);
    count("expert_count", experts->count);
    count("expert_used_count", experts->choices);
  }

  void describe_delta_rule() {
    const auto attends = [](const LayerParts& layer) { return layer.attention != nullptr; };
    const int64_t period = std::ranges::find_if(layers_, attends) - layers_.begin() + 1;
    for (int64_t i = 0; i < std::ssize(layers_); ++i) {
      require(period > 1 && attends(layers_[i]) == ((i + 1) % period == 0),
              "with attention in other layers than usual");
    }
    const DeltaRuleShape& rule = *layers_.front().delta_rule;
    require(rule.key_dim == rule.value_dim,
            "whose linear attention has keys and values of two widths");
    count("full_attention_interval", period);
    count("ssm.conv_kernel", rule.taps);
    count("ssm.state_size", rule.key_dim);
    count("ssm.group_count", rule.key_heads);
    count("ssm.time_step_rank", rule.value_heads);
    count("ssm.inner_size", rule.value_heads * rule.value_dim);
    // The pairs for time, height and width. For text any split will do that leaves none out.
    const bool is_usual = attentions_.front().rope.frequencies.size() == 32;
    header_.add_list(key("rope.dimension_sections"),
                     is_usual ? std::vector{11, 11, 10, 0} : std::vector{1, 1, 1, 0});
  }

  void describe_gemma4() {
    const auto slides = [](const AttentionShape& attention) { return attention.window > 0; };
    const auto found = std::ranges::find_if(attentions_, slides);
    require(found != attentions_.end(), "without windows");
    const AttentionShape& sliding = *found;
    count("context_length", config_.max_positions);
    count("attention.sliding_window", sliding.window);
    each_layer("attention.sliding_window_pattern",
               [&](const LayerParts& layer) { return slides(*layer.attention) ? 1 : 0; });
    count("attention.key_length_swa", sliding.head_dim);
    count("attention.value_length_swa", sliding.head_dim);

    const auto has_keys = [](const LayerParts& layer) {
      return layer.gemma4->attention.projects != SharingAttentionShape::Projects::queries;
    };
    const int64_t own = std::ranges::count_if(layers_, has_keys);
    require(own == std::ssize(layers_) ||
                (own > 1 && slides(attentions_[own - 2]) && !slides(attentions_[own - 1])),
            "that shares the keys of other layers than usual");
    count("attention.shared_kv_layers", std::ssize(layers_) - own);
    const auto* inputs =
        config_.prelude ? std::any_cast<LayerInputsShape>(&config_.prelude->kind) : nullptr;
    require(inputs == nullptr || inputs->table_rows == config_.vocab_size,
            "with two sizes of vocabulary");
    count("embedding_length_per_layer_input", inputs != nullptr ? inputs->width : 0);

    const double sliding_base = base_of(sliding.rope, /*slides=*/true);
    const auto is_one = [](float divisor) { return is_near(divisor, 1); };
    const AttentionShape& full = attentions_.back();
    require(std::ranges::all_of(divisors_of(sliding.rope.frequencies, sliding_base), is_one) &&
                full.rope.gain == 1 && is_near(full.score_gain, std::sqrt(full.head_dim)),
            "with this scaling of RoPE");
    count("rope.dimension_count_swa", 2 * std::ssize(sliding.rope.frequencies));
    real("rope.freq_base_swa", sliding_base);
    const double base = base_of(full.rope, /*slides=*/false);
    count("rope.dimension_count", 2 * std::ssize(full.rope.frequencies));
    real("rope.freq_base", base);
    add_vector("rope_freqs.weight", divisors_of(full.rope.frequencies, base));
  }

  // An architecture without windows is right up to the window's length.
  void describe_windows() {
    const int64_t period = architecture_.window_period;
    int64_t window = 0;
    for (const AttentionShape& each : attentions_) window = std::max(window, each.window);
    for (int64_t i = 0; i < std::ssize(attentions_); ++i) {
      const AttentionShape& attention = attentions_[i];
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

  // What each frequency of the plain RoPE was divided by. A pair that stands still gets a huge
  // number.
  static std::vector<float> divisors_of(const std::vector<float>& frequencies, double base) {
    std::vector<float> divisors;
    for (const float frequency : frequencies) {
      const double place =
          static_cast<double>(divisors.size()) / static_cast<double>(frequencies.size());
      divisors.push_back(static_cast<float>(std::min(std::pow(base, -place) / frequency, 1e30)));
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
                section.value("factor", Json()).is_number(),
            "with such settings of YaRN");
    if (!section.value("truncate", true)) {
      require(architecture_.name == "gpt-oss", "with such settings of YaRN");
      notice(
          "llama.cpp rounds the ends of YaRN's ramp to whole pairs, as for every gpt-oss, so its "
          "positions differ slightly");
    }
    const double factor = section["factor"];
    header_.add_text(key("rope.scaling.type"), "yarn");
    real("rope.scaling.factor", factor);
    count("rope.scaling.original_context_length",
          section.value("original_max_position_embeddings", config_.max_positions));
    return std::pow(1 + 0.1 * std::log(std::max(factor, 1.0)), 2);
  }

  void describe_positions() {
    const int64_t layers = std::ssize(attentions_);
    const int64_t period = architecture_.window_period;
    const AttentionShape& attention = attentions_[std::clamp<int64_t>(period - 1, 0, layers - 1)];
    const RopeShape& rope = attention.rope;
    const double base = base_of(rope, /*slides=*/false);
    count("rope.dimension_count", 2 * std::ssize(rope.frequencies));
    real("rope.freq_base", base);
    if (period > 0) real("rope.freq_base_swa", base_of(attentions_.front().rope, /*slides=*/true));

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
  std::vector<LayerParts> layers_;
  // Of those layers that have any.
  std::vector<AttentionShape> attentions_;
  std::vector<Tensor> tensors_;
};

}  // namespace

std::vector<Tensor> describe_model(const ModelFiles& model, Header& header) {
  return ModelDescriber(model, header).describe();
}

}  // namespace xlaunch::gguf
