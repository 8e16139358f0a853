#include "runtime/job/model/gemma4_layer.h"

#include <algorithm>
#include <utility>

namespace xlaunch {

namespace {

// A norm whose result only a sum reads, so that nothing keeps it.
void declare_summed(const NormShape& norm, BlockShape& block) {
  const Width cheap = block.cheap;
  norm.declare(block);
  block.cheap = cheap;
  block.kept.whole += block.hidden_size;  // its input
}

}  // namespace

void SharingAttentionShape::declare(BlockShape& block) const {
  const int64_t queries = attention.heads * attention.head_dim;
  const int64_t keys = attention.kv_heads * attention.head_dim;
  Shape outputs(attention.qkv.modules.size(), keys);
  outputs.front() = queries;

  block.add(attention.head_norms->query + ".weight", {attention.head_dim}).decays = false;
  if (projects != Projects::queries) {
    block.add(attention.head_norms->key + ".weight", {attention.head_dim}).decays = false;
    block.kept.split += 2 * keys;  // before their norms
    attention.declare_cache(block);
  }
  attention.qkv.declare(block, block.hidden_size, outputs, Split::outputs);
  attention.output.declare(block, queries, {block.hidden_size}, Split::inputs);
  // The queries before their norm, all that the kernel reads, and its output.
  block.kept.split += 3 * queries + 2 * keys;
  // With their gradient, which is summed in fp32.
  if (projects != Projects::queries && !shared_as.empty()) block.handed.split += 3 * (2 * keys);
  block.undivided.push_back({attention.kv_heads, "key-value heads"});
  block.is_noisy |= attention.dropout > 0;
  block.read_bundles(
      MixerHeads::of_attention(attention.heads, attention.kv_heads, attention.head_dim));
  block.attentions.push_back(
      {attention.heads, attention.kv_heads, attention.head_dim, attention.dropout});
}

void SideExpertsShape::declare(BlockShape& block) const {
  declare_summed(after_dense, block);
  declare_summed(after_experts, block);
  before_experts.declare(block);
  router_norm.declare(block);
  block.parameters.back().tensors.front().name = block.prefix + router_scale;
  block.parameters.back().decays = true;
  block.add(expert_scales, {router.experts});
  // A Linear in transformers, unlike other families' routers, so adapters treat it as one.
  LinearShape{router.name}.declare(block, block.hidden_size, {router.experts}, Split::none);
  block.parameters.back().routes = true;
  router.declare_choice(block);

  // Their backward pass is over before that of the dense MLP begins.
  const Width of_dense = std::exchange(block.passing, {});
  experts.declare(block);
  block.passing = {std::max(block.passing.whole, of_dense.whole) + block.hidden_size,
                   std::max(block.passing.split, of_dense.split)};
}

void LayerInputsShape::declare(BlockShape& block) const {
  const int64_t all = layers * width;
  ParameterShape& rows = block.add(table + ".weight", {table_rows, all});
  rows.split = Split::outputs;
  rows.role = Role::table;
  projection.declare(block, block.hidden_size, {all}, Split::none);
  block.add(norm.name + ".weight", {width}).decays = false;
  block.kept.whole += all;
  block.handed.whole += all;
  // The gradient of the inputs in two forms, and that of the table's rows twice in fp32.
  block.passing.whole += 6 * all;
}

void InputBranchShape::declare(BlockShape& block) const {
  // Both are too small to gain from a sum over the tensor axis.
  gate.declare(block, block.hidden_size, {width}, Split::none);
  projection.declare(block, width, {block.hidden_size}, Split::none);
  declare_summed(norm, block);
  block.kept.whole += block.hidden_size + 2 * width;
  block.cheap.whole += width;
}

void Gemma4LayerShape::declare(BlockShape& block) const {
  before_attention.declare(block);
  before_mlp.declare(block);
  declare_summed(after_attention, block);
  declare_summed(after_mlp, block);
  attention.declare(block);
  mlp.declare(block);
  if (experts) experts->declare(block);
  if (input_branch) input_branch->declare(block);
  ParameterShape& constant = block.add(scalar, {1});
  constant.decays = false;
  constant.is_constant = true;
  block.kept.whole += 2 * block.hidden_size;  // x and h
  block.has_tiles = true;
}

}  // namespace xlaunch
