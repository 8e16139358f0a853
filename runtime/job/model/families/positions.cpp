// RoPE's frequencies and ALiBi's slopes.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "runtime/job/model/families/forms.h"

namespace xlaunch {

namespace {

// Llama 3 slows the long waves, keeps the short ones, and blends those between.
void stretch_for_llama3(const ConfigSection& rope, AttentionShape& attention) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high <= low) rope.reject("high_freq_factor", "it must be above low_freq_factor");
  const double original = rope.positive("original_max_position_embeddings");
  for (float& frequency : attention.rope_frequencies) {
    const double turns = original * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

// YaRN blends by the pair's index instead, and lengthens every query and key.
void stretch_for_yarn(const ConfigSection& rope, double theta, double longest,
                      AttentionShape& attention) {
  const double original = rope.positive("original_max_position_embeddings", longest);
  const double factor = rope.is_null("factor") ? longest / original : rope.positive("factor");
  const auto width = static_cast<double>(attention.head_dim);
  const auto pair_with_turns = [&](double turns) {
    return width * std::log(original / (2 * std::numbers::pi * turns)) / (2 * std::log(theta));
  };
  double first = pair_with_turns(rope.positive("beta_fast", 32));
  double last = pair_with_turns(rope.positive("beta_slow", 1));
  if (rope.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, width - 1);
  const double span = last == first ? 0.001 : last - first;
  double pair = 0;
  for (float& frequency : attention.rope_frequencies) {
    const double slowed = std::clamp((pair++ - first) / span, 0.0, 1.0);
    frequency = static_cast<float>(frequency * (1 - slowed + slowed / factor));
  }

  const auto growth = [&](double rate) { return 1 + 0.1 * rate * std::log(std::max(factor, 1.0)); };
  const double above = rope.number("mscale", 0);
  const double below = rope.number("mscale_all_dim", 0);
  const double length = rope.positive(
      "attention_factor", above > 0 && below > 0 ? growth(above) / growth(below) : growth(1));
  attention.score_gain *= length * length;
}

}  // namespace

void read_rope(const ConfigSection& config, ModelConfig& model, AttentionShape& attention) {
  if (attention.head_dim == 0 || attention.head_dim % 2 != 0) {
    config.reject(config.spelling({"head_dim", "num_attention_heads"}),
                  fmt::format("that makes heads {} wide, and rotary positions need an even width",
                              attention.head_dim));
  }
  const ConfigSection rope = config.section(config.spelling({"rope_scaling", "rope_parameters"}));
  for (const ConfigSection* section : {&config, &rope}) {
    if (section->number("partial_rotary_factor", 1) != 1) {
      section->reject("partial_rotary_factor", "only 1 is implemented");
    }
  }
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    if (rope.has(layer_type)) rope.reject(layer_type, "all layers must share one rope setting");
  }
  const auto theta =
      static_cast<float>(rope.positive("rope_theta", config.positive("rope_theta", 10000)));
  for (int64_t i = 0; i < attention.head_dim; i += 2) {
    attention.rope_frequencies.push_back(
        1 / std::pow(theta, static_cast<float>(i) / static_cast<float>(attention.head_dim)));
  }

  const char* type_key = rope.spelling({"rope_type", "type"});
  const std::string type = rope.word(type_key, "default");
  if (type == "linear") {
    const auto factor = static_cast<float>(rope.positive("factor"));
    for (float& frequency : attention.rope_frequencies) frequency /= factor;
  } else if (type == "llama3") {
    stretch_for_llama3(rope, attention);
  } else if (type == "yarn") {
    stretch_for_yarn(rope, theta, static_cast<double>(model.max_positions), attention);
  } else if (type == "dynamic") {
    // It changes nothing up to max_positions, and beyond them depends on the rest of the batch.
    model.positions_are_limited = true;
  } else if (type != "default") {
    rope.reject(type_key,
                "the rope scalings implemented are default, linear, dynamic, llama3 and yarn");
  }
}

// A geometric series for the most heads that are a power of two; the rest fall between its terms.
std::vector<float> alibi_slopes(int64_t heads) {
  const auto regular = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads)));
  std::vector<float> slopes;
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t half_steps = head < regular ? 2 * (head + 1) : 2 * (head - regular) + 1;
    slopes.push_back(std::exp2(-4 * static_cast<float>(half_steps) / static_cast<float>(regular)));
  }
  return slopes;
}

}  // namespace xlaunch
