#pragma once

#include "runtime/job/model/delta_rule.h"
#include "runtime/job/model/expert_shapes.h"
#include "runtime/job/model/gemma4_layer.h"

namespace xlaunch::gguf {

// What a block has, of any family that has an architecture. The rest is null.
struct LayerParts {
  explicit LayerParts(const BlockShape& block);

  const AttentionShape* attention = nullptr;
  const DeltaRuleShape* delta_rule = nullptr;
  const MlpShape* mlp = nullptr;
  const SparseMlpShape* sparse = nullptr;
  const Gemma4LayerShape* gemma4 = nullptr;
};

}  // namespace xlaunch::gguf
