#include "runtime/objectives/dpo.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/log_sigmoid.h>

#include <algorithm>

#include "runtime/blocks/token_notes.h"
#include "runtime/objectives/answers.h"

namespace xlaunch {

namespace {

// [pairs], from [examples].
at::Tensor lead_of_chosen(const at::Tensor& values) {
  const at::Tensor pairs = values.view({-1, 2});
  return pairs.select(1, 0).sub(pairs.select(1, 1));
}

at::Tensor pair_losses(const ObjectiveSpec& spec, const std::string& type,
                       const at::Tensor& log_ratios, const at::Tensor& lengths) {
  if (type == "ipo") {
    return lead_of_chosen(log_ratios.div(lengths.clamp_min(1))).sub(0.5 / spec.beta).square();
  }
  const at::Tensor margins = lead_of_chosen(log_ratios).mul(spec.beta);
  if (type.starts_with("apo_")) {
    const at::Tensor risen = log_ratios.mul(spec.beta).sigmoid();
    if (type == "apo_zero") return lead_of_chosen(risen).neg().add(1);
    return risen.view({-1, 2}).select(1, 0).add(margins.neg().sigmoid());
  }
  if (type == "hinge") return margins.neg().add(1).relu();
  const at::Tensor if_right = at::log_sigmoid(margins).neg();
  const at::Tensor if_wrong = at::log_sigmoid(margins.neg()).neg();
  const double doubt = spec.label_smoothing;
  if (type == "robust") return if_right.mul(1 - doubt).sub(if_wrong, doubt).div(1 - 2 * doubt);
  const bool is_smoothed = std::ranges::count(spec.loss_types, "robust") == 0;
  return is_smoothed ? if_right.mul(1 - doubt).add(if_wrong, doubt) : if_right;
}

}  // namespace

at::Tensor Dpo::log_ratios(const at::Tensor& log_probs, const TokenBatch& batch) const {
  std::vector<double> before(batch.rows.size());
  for (size_t i = 0; i < before.size(); ++i) before[i] = reference_[2 * batch.rows[i] + i % 2];
  return sum_by_answer(log_probs, batch).sub(beside(log_probs, before));
}

at::Tensor Dpo::loss(const at::Tensor& log_probs, const TokenBatch& batch) const {
  const at::Tensor ratios = log_ratios(log_probs, batch);
  const at::Tensor lengths = answer_lengths(log_probs, batch);
  at::Tensor total = ratios.new_zeros({});
  for (size_t i = 0; i < spec_.loss_types.size(); ++i) {
    total = total.add(pair_losses(spec_, spec_.loss_types[i], ratios, lengths).sum(),
                      spec_.loss_weights[i]);
  }
  return total;
}

void Dpo::prepare(TokenBatch& batch) const {
  batch.notes = std::make_shared<TokenNotes>();
}

// The last counts the pairs that the chosen answer wins.
int64_t Dpo::sum_count() const {
  return 2 * sums_of_a_side + 1;
}

at::Tensor Dpo::sums(const at::Tensor& log_probs, const TokenBatch& batch) const {
  const at::Tensor rewards = log_ratios(log_probs, batch).mul(spec_.beta);
  const at::Tensor is_chosen = at::arange(1, rewards.numel() + 1, rewards.options()).remainder(2);
  const at::Tensor wins = lead_of_chosen(rewards).gt(0).sum(at::kDouble).unsqueeze(0);
  return at::cat({answer_sums(log_probs, batch, rewards, is_chosen), wins});
}

Figures Dpo::figures(const std::vector<double>& totals) const {
  Figures figures = answer_figures(totals);
  figures["rewards/accuracies"] = totals.back() / totals[answer_count];
  figures["mean_token_accuracy"] = totals[answer_hits] / totals[answer_tokens];
  return figures;
}

}  // namespace xlaunch
