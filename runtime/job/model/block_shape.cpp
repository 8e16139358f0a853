#include "runtime/job/model/block_shape.h"

#include <algorithm>
#include <numeric>

namespace xlaunch {

ParameterShape& BlockShape::add(const std::string& name, Shape shape) {
  return parameters.emplace_back(
      ParameterShape{prefix + name, {{prefix + name, std::move(shape)}}});
}

void BlockShape::read_bundles(const MixerHeads& heads) {
  reads_bundles = true;
  mixer = heads;
  mixing = kept;
}

void NormShape::declare(BlockShape& block) const {
  block.add(name + ".weight", {block.hidden_size}).decays = false;
  if (kind == NormKind::layer) block.add(name + ".bias", {block.hidden_size}).decays = false;
  block.cheap.whole += block.hidden_size;
}

void LinearShape::declare(BlockShape& block, int64_t inputs, const Shape& outputs,
                          Split split) const {
  ParameterShape weight{
      .name = block.prefix + name + ".weight", .split = split, .role = Role::projection};
  ParameterShape bias{.name = block.prefix + name + ".bias",
                      .split = split == Split::outputs ? split : Split::none,
                      .decays = false};
  const auto add = [&](const std::string& module, int64_t rows, int64_t sections) {
    weight.tensors.push_back({block.prefix + module + ".weight", {rows, inputs}, sections});
    bias.tensors.push_back({block.prefix + module + ".bias", {rows}, sections});
  };
  for (size_t i = 0; i < modules.size(); ++i) add(modules[i], outputs[i], 1);
  if (modules.empty()) {
    const bool are_equal = std::ranges::min(outputs) == std::ranges::max(outputs);
    add(name, std::reduce(outputs.begin(), outputs.end()), are_equal ? std::ssize(outputs) : 1);
  }
  block.parameters.push_back(std::move(weight));
  if (has_bias) block.parameters.push_back(std::move(bias));
}

void AttentionShape::declare(BlockShape& block) const {
  const int64_t queries = heads * head_dim;
  const int64_t keys = kv_heads * head_dim;
  const int64_t gates = is_gated ? queries : 0;
  const int64_t all = queries + 2 * keys;
  if (head_norms) {
    for (const auto& [name, width] :
         {std::pair(head_norms->query, queries), std::pair(head_norms->key, keys)}) {
      ParameterShape& weight =
          block.add(name + ".weight", {head_norms->spans_heads ? width : head_dim});
      weight.decays = false;
      if (head_norms->spans_heads) weight.split = Split::outputs;
    }
    block.kept.split += all;
  }
  if (!sinks.empty()) block.add(sinks, {heads}).split = Split::outputs;
  qkv.declare(block, block.hidden_size,
              interleaved ? Shape{all} : Shape{queries + gates, keys, keys}, Split::outputs);
  // With one KV head no size divides them anyway.
  if (qkv.modules.empty() && !interleaved && kv_heads > 1 && kv_heads != heads) {
    block.why_unsplit = qkv.name + " holds queries, keys and values of unequal sizes in one matrix";
  }
  output.declare(block, queries, {block.hidden_size}, Split::inputs);
  block.kept.split += all + queries + gates;
  block.cheap.split += gates;
  block.undivided.push_back({kv_heads, "key-value heads"});
  block.is_noisy |= dropout > 0;
  block.read_bundles(MixerHeads::of_attention(heads, kv_heads, head_dim));
  if (alibi_slopes.empty() && sinks.empty() && soft_cap == 0) {
    block.attentions.push_back({heads, kv_heads, head_dim, dropout, interleaved});
  }
  declare_cache(block);
}

void AttentionShape::declare_cache(BlockShape& block) const {
  block.cache.per_token += 2 * kv_heads * head_dim;
  if (!rope.long_frequencies.empty()) block.cache.valid_tokens = rope.longest_short;
}

void MlpShape::declare(BlockShape& block) const {
  const int64_t halves = has_gate(kind) ? 2 : 1;
  up.declare(block, block.hidden_size, Shape(halves, width), Split::outputs);
  down.declare(block, width, {block.hidden_size}, Split::inputs);
  block.kept.split += halves * width;
  block.cheap.split += width;
  // The activation and the gradients of its input and output; three gradients of the stream.
  block.passing.split += (2 + halves) * width;
  block.passing.whole += 3 * block.hidden_size;
}

}  // namespace xlaunch
