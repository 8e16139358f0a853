#include "runtime/blocks/delta_rule.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/softplus.h>

#include <tuple>
#include <vector>

#include "runtime/blocks/autograd.h"
#include "runtime/blocks/decoder_layers.h"
#include "runtime/blocks/decoding.h"
#include "runtime/blocks/experts/sparse_mlp.h"
#include "runtime/kernels/index_lists.h"

namespace xlaunch {
namespace {

const BlockKind delta_rule_layer =
    BlockKind::of<PreNormLayerShape<DeltaRuleShape, MlpShape>, PreNormLayer<GatedDeltaRule, Mlp>>();
const BlockKind sparse_delta_rule_layer =
    BlockKind::of<PreNormLayerShape<DeltaRuleShape, SparseMlpShape>,
                  PreNormLayer<GatedDeltaRule, SparseMlp>>();

// In a matrix that has `history` earlier rows before the tokens of each example: those rows, the
// tokens' rows, the last `history` rows of each example, and every row's position in its example.
std::vector<at::Tensor> rows_with_history(const TokenBatch& batch, int64_t history) {
  std::vector<int64_t> earlier;
  std::vector<int64_t> tokens;
  std::vector<int64_t> last;
  std::vector<int64_t> positions;
  for (size_t example = 0; example + 1 < batch.offsets.size(); ++example) {
    const int64_t length = batch.offsets[example + 1] - batch.offsets[example];
    for (int64_t position = 0; position < history + length; ++position) {
      const int64_t row = std::ssize(positions);
      (position < history ? earlier : tokens).push_back(row);
      if (position >= length) last.push_back(row);
      positions.push_back(position);
    }
  }
  return kernels::send_lists({earlier, tokens, last, positions}, batch.ids.device());
}

// Number 0 stands for no fork, and stays zero.
void add_at_forks(const at::Tensor& all, const at::Tensor& forks, const at::Tensor& states) {
  all.index_add_(0, forks, states)[0].zero_();
}

}  // namespace

GatedDeltaRule::GatedDeltaRule(const Scope& scope, const DeltaRuleShape& shape)
    : input_(scope, shape.input),
      output_(scope, shape.output),
      axis_(scope.parameters.axis),
      filters_(scope.parameter(shape.convolution + ".weight")),
      log_rates_(scope.parameter(shape.log_rates)),
      step_bias_(scope.parameter(shape.step_bias)),
      norm_(scope.parameter(shape.norm + ".weight")),
      epsilon_(shape.epsilon),
      sizes_{.key_heads = shape.key_heads / axis_.size,
             .value_heads = shape.value_heads / axis_.size,
             .key_dim = shape.key_dim,
             .value_dim = shape.value_dim},
      heads_(shape.heads()),
      states_name_(scope.prefix + shape.input.name),
      history_name_(scope.prefix + shape.convolution) {
  heads_.count = sizes_.value_heads;
}

at::Tensor GatedDeltaRule::operator()(const Remakeable& x, const TokenBatch& batch,
                                      SharedTensors& shared) const {
  if (batch.decoding) return output_(mix_on(input_(x, batch), batch, shared), batch);
  if (batch.whole != nullptr) return output_(mix_with_team(input_(x, batch), batch), batch);
  return output_(mix(input_(x, batch), batch), batch);
}

Remakeable GatedDeltaRule::mix(const at::Tensor& projected, const TokenBatch& batch) const {
  const at::Tensor all = projected.detach();
  const Mixed recalled = recall(all, batch);
  const auto make = [this, all, output = recalled.output] { return normed(output, all); };
  return {with_backward(projected, make(), recalled.backward), make};
}

Mixed GatedDeltaRule::recall(const at::Tensor& projected, const TokenBatch& batch) const {
  const int64_t state_bytes = sizes_.value_width() * sizes_.key_dim * int64_t{sizeof(float)};
  const Forks forks(batch, filters_.value.size(2) - 1,
                    state_bytes / (projected.size(1) * projected.element_size()) + 1);
  const at::Tensor recalled = own_rows(
      batch, forks.bundles, [&, states = new_fork_states(forks, projected)](const Bundle& bundle) {
        return advance(projected, bundle, states);
      });
  const auto differentiate = [this, projected, recalled, forks, &batch](const at::Tensor& dy) {
    // A state is as large as many tokens' activations, so it is not kept between the passes.
    const at::Tensor states = new_fork_states(forks, projected);
    for (const Bundle& bundle : forks.bundles) {
      if (bundle.ends_in_forks) advance(projected, bundle, states);
    }
    const at::Tensor d_states = new_fork_states(forks, projected);
    const std::vector<Bundle> last_first(forks.bundles.rbegin(), forks.bundles.rend());
    return summed_rows(batch, last_first, [&](const Bundle& bundle) {
      kernels::DeltaRule rule = rule_for(bundle, states);
      if (rule.states.defined()) rule.state_grads = d_states.index_select(0, bundle.ends);
      at::Tensor d_projected = backward(bundle.spread_own(dy), bundle.spread(projected),
                                        bundle.spread(recalled), bundle, rule);
      if (rule.states.defined()) add_at_forks(d_states, bundle.starts, rule.state_grads);
      return d_projected;
    });
  };
  return {recalled, differentiate};
}

at::Tensor GatedDeltaRule::new_fork_states(const Forks& forks, const at::Tensor& like) const {
  if (forks.count == 0) return {};
  return like.new_zeros({forks.count + 1, sizes_.value_heads, sizes_.key_dim, sizes_.value_dim},
                        at::kFloat);
}

at::Tensor GatedDeltaRule::advance(const at::Tensor& projected, const Bundle& bundle,
                                   const at::Tensor& fork_states) const {
  const Columns input = columns_of(bundle.spread(projected));
  const at::Tensor qkv = projected.new_empty(input.qkv.sizes());
  kernels::convolve(input.qkv, {filters_.value, bundle.positions}, qkv);
  const kernels::DeltaRule rule = rule_for(bundle, fork_states);
  at::Tensor output = kernels::delta_rule(qkv, gates_of(input), rule);
  if (bundle.ends_in_forks) add_at_forks(fork_states, bundle.ends, rule.states);
  return output;
}

at::Tensor GatedDeltaRule::normed(const at::Tensor& recalled, const at::Tensor& projected) const {
  return kernels::gated_norm(recalled, {columns_of(projected).output_gate, norm_.value, epsilon_});
}

at::Tensor GatedDeltaRule::backward(const at::Tensor& dy, const at::Tensor& projected,
                                    const at::Tensor& recalled, const Bundle& bundle,
                                    const kernels::DeltaRule& rule) const {
  at::Tensor d_projected = projected.new_empty(projected.sizes());
  const Columns input = columns_of(projected);
  const Columns grad = columns_of(d_projected);

  // Every rank holds the norm's weight whole, but sees only its own heads.
  const bool is_summed = norm_.grad.defined() && axis_.size > 1;
  const at::Tensor d_norm = is_summed ? norm_.grad.new_zeros(norm_.grad.sizes()) : norm_.grad;
  kernels::gated_norm_backward(dy, recalled, {input.output_gate, norm_.value, epsilon_},
                               grad.output_gate, d_norm);
  if (is_summed) {
    axis_.sum(d_norm);
    norm_.grad.add_(d_norm);
  }

  // The convolution is computed again where its gradient goes, and each step replaces it there.
  const kernels::Convolution convolution{filters_.value, bundle.positions};
  const at::Tensor gates = gates_of(input);
  kernels::convolve(input.qkv, convolution, grad.qkv);
  gates_backward(kernels::delta_rule_backward(dy, grad.qkv, gates, rule), gates, input, grad);
  kernels::convolve_backward(grad.qkv, input.qkv, convolution, filters_.grad);
  return d_projected;
}

at::Tensor GatedDeltaRule::mix_on(const at::Tensor& projected, const TokenBatch& batch,
                                  SharedTensors& shared) const {
  const Columns input = columns_of(projected);
  kernels::DeltaRule rule = rule_for(batch.offsets);
  rule.states = batch.decoding->states(
      states_name_, {sizes_.value_heads, sizes_.key_dim, sizes_.value_dim}, at::kFloat);
  rule.places = batch.decoding->places();
  const at::Tensor recalled =
      kernels::delta_rule(convolve_on(input.qkv, batch, shared), gates_of(input), rule);
  return normed(recalled, projected);
}

at::Tensor GatedDeltaRule::convolve_on(const at::Tensor& x, const TokenBatch& batch,
                                       SharedTensors& shared) const {
  const int64_t reach = filters_.value.size(2) - 1;
  std::vector<at::Tensor>& rows = shared["rows with a history of " + std::to_string(reach)];
  if (rows.empty()) rows = rows_with_history(batch, reach);
  const auto& [earlier, tokens, last, positions] = std::tie(rows[0], rows[1], rows[2], rows[3]);

  const at::Tensor& places = batch.decoding->places();
  const at::Tensor& history =
      batch.decoding->states(history_name_, {reach, x.size(1)}, x.scalar_type());
  const at::Tensor all = x.new_empty({positions.numel(), x.size(1)});
  all.index_copy_(0, earlier, history.index_select(0, places).flatten(0, 1));
  all.index_copy_(0, tokens, x);
  history.index_copy_(0, places, all.index_select(0, last).unflatten(0, {places.numel(), reach}));

  const at::Tensor convolved = all.new_empty(all.sizes());
  kernels::convolve(all, {filters_.value, positions}, convolved);
  return convolved.index_select(0, tokens);
}

at::Tensor GatedDeltaRule::gates_of(const Columns& input) const {
  const at::Tensor steps = at::softplus(input.steps.to(at::kFloat).add(step_bias_.value));
  return at::cat({at::log_sigmoid(input.strengths.to(at::kFloat)),
                  steps.mul_(log_rates_.value.to(at::kFloat).exp().neg_())},
                 1);
}

void GatedDeltaRule::gates_backward(const at::Tensor& d_gates, const at::Tensor& gates,
                                    const Columns& input, const Columns& grad) const {
  const int64_t heads = sizes_.value_heads;
  grad.strengths.copy_(
      input.strengths.to(at::kFloat).neg().sigmoid_().mul_(d_gates.narrow(1, 0, heads)));

  const at::Tensor d_decays = d_gates.narrow(1, heads, heads);
  const at::Tensor d_steps = input.steps.to(at::kFloat).add(step_bias_.value).sigmoid_();
  grad.steps.copy_(d_steps.mul_(d_decays).mul_(log_rates_.value.to(at::kFloat).exp().neg_()));
  if (step_bias_.grad.defined()) step_bias_.grad.add_(d_steps.sum(0));
  if (log_rates_.grad.defined()) {
    log_rates_.grad.add_(d_decays.mul(gates.narrow(1, heads, heads)).sum(0));
  }
}

GatedDeltaRule::Columns GatedDeltaRule::columns_of(const at::Tensor& projected) const {
  const std::vector<at::Tensor> parts = projected.split_with_sizes(
      {sizes_.qkv_width(), sizes_.value_width(), sizes_.value_heads, sizes_.value_heads}, 1);
  return {parts[0], parts[1], parts[2], parts[3]};
}

kernels::DeltaRule GatedDeltaRule::rule_for(const std::vector<int64_t>& offsets) const {
  kernels::DeltaRule rule = sizes_;
  rule.offsets = offsets;
  return rule;
}

kernels::DeltaRule GatedDeltaRule::rule_for(const Bundle& bundle,
                                            const at::Tensor& fork_states) const {
  kernels::DeltaRule rule = rule_for(bundle.offsets);
  if (!bundle.starts.defined()) return rule;
  rule.states = fork_states.index_select(0, bundle.starts);
  rule.places = at::arange(bundle.starts.numel(), bundle.starts.options());
  return rule;
}

}  // namespace xlaunch
