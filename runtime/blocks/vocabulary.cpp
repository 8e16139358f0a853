#include "runtime/blocks/vocabulary.h"

#include "runtime/blocks/autograd.h"

namespace xlaunch {

Embedding::Embedding(const Parameters& parameters, const std::string& name,
                     std::optional<int64_t> pad_id, const std::vector<int64_t>& trained_tokens)
    : table_(parameters.by_name.at(name + ".weight")),
      token_rows_(TokenRows::find(parameters, name, trained_tokens)),
      axis_(parameters.axis),
      pad_id_(pad_id) {}

at::Tensor Embedding::operator()(const at::Tensor& ids) const {
  const at::Tensor wanted = ids.sub(table_.first_index);
  const at::Tensor rows = wanted.clamp(0, table_.real_rows() - 1);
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

}  // namespace xlaunch
