#pragma once

#include <functional>
#include <memory>

#include "runtime/blocks/token_batch.h"
#include "runtime/job/model/model_config.h"
#include "runtime/job/model/prefix_rules.h"
#include "runtime/stage/parameter.h"
#include "runtime/stage/pass.h"

namespace xlaunch {

class ExpertService;
class Logits;

// Takes the head's place in a pass that only runs forwards. What it returns are the pass's scores.
using UseLogits = std::function<at::Tensor(const Logits& logits)>;

// A decoder over parameters that the engine owns. It has the stages of decoder_shape(config), and
// knows nothing of how they are sharded.
class LanguageModel {
 public:
  // `trained_tokens` are those of the AdapterSpec that the parameters were shaped by.
  LanguageModel(const ModelConfig& config, const Parameters& parameters,
                const std::vector<int64_t>& trained_tokens = {});
  ~LanguageModel();

  // The pass must not outlive the model. A batch without tokens has no logits, so `use_logits` is
  // then not called.
  std::unique_ptr<Pass> pass(TokenBatch batch, UseLogits use_logits = {}) const;

  // What the head reads, from the last stage's input. That stage's weights must be present.
  at::Tensor final_states(const at::Tensor& x) const;

  const PrefixRules& prefix_rules() const { return prefix_rules_; }

 private:
  struct Decoder;
  class DecoderPass;
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<ExpertService> service_;
  PrefixRules prefix_rules_;
};

}  // namespace xlaunch
