#include "runtime/blocks/vocabulary.h"

#include <ATen/ops/stack.h>

#include <cmath>

#include "runtime/blocks/autograd.h"
#include "runtime/job/plan/memory_plan.h"
#include "runtime/kernels/cross_entropy.h"
#include "runtime/kernels/matmul.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

int64_t real_rows(const Parameter& table) {
  return table.value.size(0) - table.spare_rows;
}

}  // namespace

Embedding::Embedding(const Parameters& parameters, const std::string& name,
                     std::optional<int64_t> pad_id, const std::vector<int64_t>& trained_tokens)
    : table_(parameters.by_name.at(name + ".weight")),
      token_rows_(TokenRows::find(parameters, name, trained_tokens)),
      axis_(parameters.axis),
      pad_id_(pad_id) {}

at::Tensor Embedding::operator()(const at::Tensor& ids) const {
  const at::Tensor wanted = ids.sub(table_.first_index);
  const at::Tensor rows = wanted.clamp(0, real_rows(table_) - 1);
  const at::Tensor is_elsewhere = rows.ne(wanted).unsqueeze(1);
  at::Tensor x = table_.value.index_select(0, rows).masked_fill_(is_elsewhere, 0);
  axis_.sum(x);
  if (token_rows_) {
    return with_backward({}, token_rows_->look_up(x, ids), [this, ids](const at::Tensor& dx) {
      token_rows_->look_up_backward(dx.to(at::kFloat).masked_fill(is_padding(ids), 0), ids);
      return at::Tensor();
    });
  }
  if (!table_.grad.defined()) return x;

  const at::Tensor gets_no_grad = is_elsewhere.logical_or(is_padding(ids));
  return with_backward({}, x, [this, rows, gets_no_grad](const at::Tensor& dx) {
    table_.grad.index_add_(0, rows, dx.to(at::kFloat).masked_fill(gets_no_grad, 0));
    return at::Tensor();
  });
}

at::Tensor Embedding::is_padding(const at::Tensor& ids) const {
  return ids.eq(pad_id_.value_or(-1)).unsqueeze(1);
}

LossHead::LossHead(const Parameters& parameters, const std::string& name,
                   const std::vector<int64_t>& trained_tokens)
    : table_(parameters.by_name.at(name + ".weight")),
      adapter_(LowRank::find(parameters, name)),
      token_rows_(TokenRows::find(parameters, name, trained_tokens)),
      axis_(parameters.axis) {}

at::Tensor LossHead::operator()(const at::Tensor& x, const TokenBatch& batch,
                                std::optional<float> grad_scale) const {
  const at::Tensor hidden = x.detach();
  at::Tensor dx = grad_scale ? hidden.new_zeros(hidden.sizes()) : at::Tensor();
  at::Tensor loss = hidden.new_zeros({}, hidden.options().dtype(at::kFloat));
  const at::Tensor inner = adapter_ ? adapter_->down(hidden, batch) : at::Tensor();
  const at::Tensor d_inner = adapter_ ? inner.new_zeros(inner.sizes()) : at::Tensor();
  const at::Tensor joint_up = adapter_ ? adapter_->joint_up() : at::Tensor();
  const at::Tensor all_targets = own_targets(batch.targets);

  const int64_t count = batch.targets.numel();
  const int64_t chunks =
      divide_up(count, head_chunk_tokens(x.is_cpu() ? Processor::cpu : Processor::gpu));
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t begin = cut(count, chunk, chunks);
    const int64_t end = cut(count, chunk + 1, chunks);
    const at::Tensor tokens = batch.predictors.slice(0, begin, end);
    const at::Tensor targets = all_targets.slice(0, begin, end);
    const at::Tensor rows = hidden.index_select(0, tokens);

    const at::Tensor logits = kernels::linear(rows, table_.value);
    if (token_rows_) token_rows_->project(logits, rows);
    const at::Tensor own_inner = adapter_ ? inner.index_select(0, tokens) : at::Tensor();
    if (adapter_) adapter_->add_up(logits, own_inner, joint_up);
    // The padding's words then have no probability, and so no gradient.
    if (table_.spare_rows > 0) logits.slice(1, real_rows(table_)).fill_(-INFINITY);
    const at::Tensor statistics = whole_statistics(logits, targets);
    loss.add_(statistics[0].sub(statistics[1]).sum());
    if (!grad_scale) continue;

    kernels::replace_logits_by_grad(logits, targets, statistics[0], *grad_scale);
    if (table_.grad.defined()) kernels::add_linear_weight_grad(table_.grad, logits, rows);
    const at::Tensor by_token_rows =
        token_rows_ ? token_rows_->project_backward(logits, rows) : at::Tensor();
    const at::Tensor d_rows = kernels::linear_input_grad(logits, table_.value);
    dx.index_copy_(0, tokens, token_rows_ ? d_rows.add_(by_token_rows) : d_rows);
    if (adapter_) {
      adapter_->up_backward(logits, own_inner);
      d_inner.index_copy_(0, tokens, kernels::linear_input_grad(logits, joint_up));
    }
  }
  if (grad_scale) {
    if (adapter_) adapter_->down_backward(dx, d_inner, hidden, batch);
    axis_.sum(dx);
    x.backward(dx);
  }
  return loss;
}

at::Tensor LossHead::own_targets(const at::Tensor& targets) const {
  if (axis_.size == 1) return targets;
  const at::Tensor columns = targets.sub(table_.first_index);
  return columns.masked_fill(columns.ge(real_rows(table_)), -1);
}

at::Tensor LossHead::whole_statistics(const at::Tensor& logits, const at::Tensor& targets) const {
  at::Tensor own = kernels::logit_statistics(logits, targets);
  if (axis_.size == 1) return own;
  const at::Tensor all = own.new_zeros({axis_.size, 2, own.size(1)});
  all[axis_.rank].copy_(own);
  axis_.sum(all);
  return at::stack({all.select(1, 0).logsumexp(0), all.select(1, 1).sum(0)});
}

}  // namespace xlaunch
