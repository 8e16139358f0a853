#include <fmt/format.h>

#include "runtime/models/language_model.h"
#include "runtime/nn/attention.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/vocabulary.h"

namespace xlaunch {

namespace {

class LlamaLayer {
 public:
  LlamaLayer(const ModelConfig& config, const Parameters& parameters, int64_t index,
             const std::string& scope)
      : attention_norm_(parameters, scope + "input_layernorm", config.norm_epsilon),
        qkv_(parameters, scope + "self_attn.qkv_proj"),
        attention_(config, index, parameters.axis),
        attention_out_(parameters, scope + "self_attn.o_proj"),
        mlp_norm_(parameters, scope + "post_attention_layernorm", config.norm_epsilon),
        gate_up_(parameters, scope + "mlp.gate_up_proj"),
        down_(parameters, scope + "mlp.down_proj") {}

  // x is [tokens, hidden].
  at::Tensor operator()(at::Tensor x, const Rotary& rotary, const TokenBatch& batch) const {
    x = x.add(attention_out_(attention_(qkv_(attention_norm_(x)), rotary, batch)));
    return x.add(down_(swiglu(gate_up_(mlp_norm_(x)))));
  }

 private:
  RmsNorm attention_norm_;
  Linear qkv_;
  SelfAttention attention_;
  Linear attention_out_;
  RmsNorm mlp_norm_;
  Linear gate_up_;
  Linear down_;
};

}  // namespace

struct LanguageModel::Decoder {
  Decoder(const ModelConfig& config, const Parameters& parameters)
      : rope_frequencies(config.rope_frequencies),
        embedding(parameters, "model.embed_tokens", config.pad_token_id),
        norm(parameters, "model.norm", config.norm_epsilon),
        head(parameters, config.tied_head ? "model.embed_tokens" : "lm_head") {
    for (int64_t index = 0; index < config.layers; ++index) {
      layers.emplace_back(config, parameters, index, fmt::format("model.layers.{}.", index));
    }
  }

  std::vector<float> rope_frequencies;
  Embedding embedding;
  std::vector<LlamaLayer> layers;
  RmsNorm norm;
  LossHead head;
};

class LanguageModel::DecoderPass final : public Pass {
 public:
  DecoderPass(const Decoder& decoder, TokenBatch batch)
      : decoder_(decoder),
        batch_(std::move(batch)),
        rotary_(batch_.positions, decoder.rope_frequencies) {}

  at::Tensor forward(size_t stage, const at::Tensor& x) override {
    return stage == 0 ? decoder_.embedding(batch_.ids)
                      : decoder_.layers[stage - 1](x, rotary_, batch_);
  }

  at::Tensor loss(const at::Tensor& x, std::optional<float> grad_scale) override {
    return decoder_.head(decoder_.norm(x).value, batch_, grad_scale);
  }

 private:
  const Decoder& decoder_;
  TokenBatch batch_;
  Rotary rotary_;
};

LanguageModel::LanguageModel(const ModelConfig& config, const Parameters& parameters)
    : decoder_(std::make_unique<Decoder>(config, parameters)) {}

LanguageModel::~LanguageModel() = default;

std::unique_ptr<Pass> LanguageModel::pass(TokenBatch batch) const {
  return std::make_unique<DecoderPass>(*decoder_, std::move(batch));
}

}  // namespace xlaunch
