#include "runtime/blocks/language_model.h"

#include <optional>
#include <utility>
#include <vector>

#include "runtime/blocks/block.h"
#include "runtime/blocks/experts/serving_pass.h"
#include "runtime/blocks/head.h"
#include "runtime/blocks/long_rows/team.h"
#include "runtime/blocks/parts.h"
#include "runtime/blocks/score_head.h"
#include "runtime/blocks/token_rows.h"

namespace xlaunch {

struct LanguageModel::Decoder {
  Decoder(const ModelConfig& config, const Parameters& parameters,
          const std::vector<int64_t>& trained_tokens)
      : embedding(parameters, config.names.embedding, config.pad_token_id, trained_tokens),
        embedding_scale(config.embedding_scale),
        embedding_dropout(config.embedding_dropout, config.names.embedding),
        final_norm({parameters}, config.final_norm) {
    const DecoderNames& names = config.names;
    if (config.is_classifier) {
      score_head = std::make_unique<ScoreHead>(parameters, names.head, config.unscored_token);
    } else {
      head =
          std::make_unique<Head>(parameters, config.head_name(), trained_tokens, config.logit_cap);
    }
    if (!names.position_embedding.empty()) {
      position_embedding.emplace(parameters, names.position_embedding, std::nullopt);
    }
    if (config.embedding_norm) embedding_norm.emplace(Scope{parameters}, *config.embedding_norm);
    if (config.prelude) prelude = BlockKind::build(*config.prelude, -1, parameters);
    for (const BlockShape& shape : config.blocks) {
      blocks.push_back(BlockKind::build(shape, std::ssize(blocks), parameters));
    }
  }

  at::Tensor embed(const TokenBatch& batch, SharedTensors& shared) const {
    at::Tensor x = scale_embeddings(embedding(batch.ids), embedding_scale);
    if (position_embedding) x = x.add((*position_embedding)(batch.positions));
    if (embedding_norm) x = (*embedding_norm)(x).value;
    x = embedding_dropout(x, batch);
    return prelude ? (*prelude)(x, batch, shared) : x;
  }

  Embedding embedding;
  float embedding_scale;
  std::optional<Embedding> position_embedding;
  std::optional<Norm> embedding_norm;
  Dropout embedding_dropout;
  std::unique_ptr<Block> prelude;
  std::vector<std::unique_ptr<Block>> blocks;
  Norm final_norm;
  // It has one of the two.
  std::unique_ptr<Head> head;
  std::unique_ptr<ScoreHead> score_head;
};

class LanguageModel::DecoderPass final : public Pass {
 public:
  DecoderPass(const Decoder& decoder, TokenBatch batch, UseLogits use_logits)
      : decoder_(decoder),
        whole_(std::move(batch)),
        batch_(whole_.share ? own_stretch(whole_) : whole_),
        read_tokens_(std::exchange(batch_.read_tokens, {})),
        use_logits_(std::move(use_logits)) {}

  at::Tensor forward(size_t stage, const at::Tensor& x) override { return run(stage, x, false); }
  at::Tensor recompute(size_t stage, const at::Tensor& x) override { return run(stage, x, true); }

  at::Tensor score(const at::Tensor& x, const at::Tensor& weights) override {
    const at::Tensor hidden = decoder_.final_norm(x).value;
    if (decoder_.score_head) return (*decoder_.score_head)(hidden, batch_, weights);
    const Head& head = *decoder_.head;
    if (use_logits_) return use_logits_(head.logits(hidden, batch_));
    if (!whole_.share) return head(hidden, batch_, weights, kept_logits_);
    const at::Tensor own = weights.defined() ? own_weights(batch_, weights) : weights;
    return team_scores(batch_, head(hidden, batch_, own, kept_logits_));
  }

 private:
  at::Tensor run(size_t stage, const at::Tensor& x, bool is_recomputed) {
    batch_.is_recomputed = is_recomputed;
    batch_.read_tokens = stage == decoder_.blocks.size() ? read_tokens_ : at::Tensor();
    if (stage == 0) return decoder_.embed(batch_, shared_);
    return (*decoder_.blocks[stage - 1])(x, batch_, shared_);
  }

  const Decoder& decoder_;
  TokenBatch whole_;
  // What this rank runs of it.
  TokenBatch batch_;
  at::Tensor read_tokens_;
  UseLogits use_logits_;
  SharedTensors shared_;
  std::vector<at::Tensor> kept_logits_;
};

LanguageModel::LanguageModel(const ModelConfig& config, const Parameters& parameters,
                             const std::vector<int64_t>& trained_tokens)
    : decoder_(std::make_unique<Decoder>(config, parameters, trained_tokens)),
      service_(std::make_unique<ExpertService>(config, parameters)),
      prefix_rules_(PrefixRules::of(config)) {
  for (const auto& [name, adapter] : parameters.adapters) {
    prefix_rules_.is_noisy |= adapter.dropout > 0;
  }
}

LanguageModel::~LanguageModel() = default;

at::Tensor LanguageModel::final_states(const at::Tensor& x) const {
  return decoder_->final_norm(x).value;
}

std::unique_ptr<Pass> LanguageModel::pass(TokenBatch batch, UseLogits use_logits) const {
  if (batch.ids.numel() == 0) return service_->pass();
  return std::make_unique<DecoderPass>(*decoder_, std::move(batch), std::move(use_logits));
}

}  // namespace xlaunch
