#include "runtime/gguf/layers.h"

namespace xlaunch::gguf {
namespace {

template <class Mixer, class FeedForward>
void find_parts(const std::any& kind, const Mixer*& mixer, const FeedForward*& mlp) {
  if (const auto* layer = std::any_cast<PreNormLayerShape<Mixer, FeedForward>>(&kind)) {
    mixer = &layer->attention;
    mlp = &layer->mlp;
  }
}

}  // namespace

LayerParts::LayerParts(const BlockShape& block)
    : gemma4(std::any_cast<Gemma4LayerShape>(&block.kind)) {
  find_parts(block.kind, attention, mlp);
  find_parts(block.kind, attention, sparse);
  find_parts(block.kind, delta_rule, mlp);
  find_parts(block.kind, delta_rule, sparse);
  if (const auto* layer = std::any_cast<SandwichLayerShape>(&block.kind)) {
    attention = &layer->attention;
    mlp = &layer->mlp;
  }
  if (gemma4 != nullptr) {
    attention = &gemma4->attention.attention;
    mlp = &gemma4->mlp;
  }
}

}  // namespace xlaunch::gguf
