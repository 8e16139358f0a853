#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "runtime/blocks/token_rows.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

// Each rank of the tensor axis holds some of the vocabulary's rows. Under an adapter, the rows of
// `trained_tokens` may be trained though the table is frozen.
class Embedding {
 public:
  Embedding(const Parameters& parameters, const std::string& name, std::optional<int64_t> pad_id,
            const std::vector<int64_t>& trained_tokens = {});

  at::Tensor operator()(const at::Tensor& ids) const;

 private:
  // [ids, 1]. As in PyTorch, looking up the padding token gives its row no gradient.
  at::Tensor is_padding(const at::Tensor& ids) const;

  Parameter table_;
  std::optional<TokenRows> token_rows_;
  TensorAxis axis_;
  std::optional<int64_t> pad_id_;
};

}  // namespace xlaunch
