#include "runtime/job/model/prefix_rules.h"

#include <iterator>

#include "runtime/job/model/model_config.h"

namespace xlaunch {

PrefixRules PrefixRules::of(const ModelConfig& model) {
  PrefixRules rules{
      .allows_sharing = true,
      .is_noisy = model.embedding_dropout > 0 || (model.prelude && model.prelude->is_noisy),
      .needs_all_tokens = model.is_classifier,
      .attention_parity = 8 * model.hidden_size};
  for (const BlockShape& block : model.blocks) {
    rules.allows_sharing &= block.reads_bundles;
    rules.is_noisy |= block.is_noisy;
    rules.needs_all_tokens |= block.experts != nullptr;
    if (block.cache.valid_tokens > 0) rules.length_limits.insert(block.cache.valid_tokens);
  }
  return rules;
}

PrefixRules PrefixRules::with(const PrefixRules& other) const {
  PrefixRules both = *this;
  both.allows_sharing &= other.allows_sharing;
  both.needs_all_tokens |= other.needs_all_tokens;
  both.length_limits.insert(other.length_limits.begin(), other.length_limits.end());
  return both;
}

int64_t PrefixRules::class_of(int64_t length) const {
  return std::distance(length_limits.begin(), length_limits.lower_bound(length));
}

}  // namespace xlaunch
