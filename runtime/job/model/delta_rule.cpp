#include "runtime/job/model/delta_rule.h"

#include <fmt/format.h>

namespace xlaunch {

void DeltaRuleShape::declare(BlockShape& block) const {
  const int64_t keys = key_heads * key_dim;
  const int64_t values = value_heads * value_dim;
  const int64_t qkv = 2 * keys + values;
  const int64_t qkv_sections = keys == values ? 3 : 1;
  if (keys != values) {
    block.why_unsplit = fmt::format(
        "{} holds queries, keys and values of unequal sizes in one matrix", input.modules.front());
  }
  block.undivided.push_back({key_heads, "key heads of linear attention"});

  input.declare(block, block.hidden_size, {qkv, values, value_heads, value_heads}, Split::outputs);
  block.parameters.back().tensors.front().sections = qkv_sections;
  ParameterShape& filters = block.add(convolution + ".weight", {qkv, 1, taps});
  filters.split = Split::outputs;
  filters.tensors.front().sections = qkv_sections;
  block.add(log_rates, {value_heads}).split = Split::outputs;
  ParameterShape& bias = block.add(step_bias, {value_heads});
  bias.split = Split::outputs;
  bias.decays = false;
  block.add(norm + ".weight", {value_dim}).decays = false;
  output.declare(block, values, {block.hidden_size}, Split::inputs);

  // The input projection and the rule's output, and the norm of that. The backward pass works
  // within their gradients, in the room that the feed-forward part has left by then.
  block.kept.split += qkv + 2 * values + 2 * value_heads;
  block.cheap.split += values;
  block.read_bundles(heads());
  block.cache.per_sequence += (taps - 1) * qkv;
  block.cache.exact_per_sequence += key_dim * values;
}

}  // namespace xlaunch
