#include "runtime/blocks/language_model.h"

#include <deque>

#include "runtime/blocks/decoder_layer.h"
#include "runtime/blocks/head.h"
#include "runtime/blocks/vocabulary.h"

namespace xlaunch {

struct LanguageModel::Decoder {
  Decoder(const ModelConfig& config, const Parameters& parameters,
          const std::vector<int64_t>& trained_tokens)
      : positions(config, parameters.axis,
                  parameters.by_name.at(config.names.embedding + ".weight").value.device()),
        embedding(parameters, config.names.embedding, config.pad_token_id, trained_tokens),
        embedding_dropout(config.embedding_dropout, config.names.embedding),
        final_norm(config, parameters, config.names.final_norm),
        head(parameters, config.head_name(), trained_tokens) {
    const DecoderNames& names = config.names;
    if (!names.position_embedding.empty()) {
      position_embedding.emplace(parameters, names.position_embedding, std::nullopt);
    }
    if (!names.embedding_norm.empty()) {
      embedding_norm.emplace(config, parameters, names.embedding_norm);
    }
    for (int64_t index = 0; index < config.layers; ++index) {
      layers.emplace_back(config, parameters, index, positions);
    }
  }

  at::Tensor embed(const TokenBatch& batch) const {
    at::Tensor x = embedding(batch.ids);
    if (position_embedding) x = x.add((*position_embedding)(batch.positions));
    if (embedding_norm) x = (*embedding_norm)(x).value;
    return embedding_dropout(x, batch);
  }

  Positions positions;
  Embedding embedding;
  std::optional<Embedding> position_embedding;
  std::optional<Norm> embedding_norm;
  Dropout embedding_dropout;
  std::deque<DecoderLayer> layers;
  Norm final_norm;
  Head head;
};

class LanguageModel::DecoderPass final : public Pass {
 public:
  DecoderPass(const Decoder& decoder, TokenBatch batch)
      : decoder_(decoder), batch_(std::move(batch)), angles_(decoder.positions.angles(batch_)) {}

  at::Tensor forward(size_t stage, const at::Tensor& x) override {
    return stage == 0 ? decoder_.embed(batch_) : decoder_.layers[stage - 1](x, angles_, batch_);
  }

  at::Tensor score(const at::Tensor& x, const at::Tensor& weights) override {
    return decoder_.head(decoder_.final_norm(x).value, batch_, weights);
  }

 private:
  const Decoder& decoder_;
  TokenBatch batch_;
  Angles angles_;
};

LanguageModel::LanguageModel(const ModelConfig& config, const Parameters& parameters,
                             const std::vector<int64_t>& trained_tokens)
    : decoder_(std::make_unique<Decoder>(config, parameters, trained_tokens)) {}

LanguageModel::~LanguageModel() = default;

std::unique_ptr<Pass> LanguageModel::pass(TokenBatch batch) const {
  // No block communicates with other data ranks.
  if (batch.ids.numel() == 0) return std::make_unique<IdlePass>();
  return std::make_unique<DecoderPass>(*decoder_, std::move(batch));
}

}  // namespace xlaunch
