#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "runtime/blocks/low_rank.h"
#include "runtime/blocks/token_batch.h"
#include "runtime/blocks/token_rows.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

// Both ends of a language model. Each rank of the tensor axis holds some of the vocabulary's rows.
// Under an adapter, the rows of `trained_tokens` may be trained though the table is frozen.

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

// The output projection and the cross-entropy, a chunk of tokens at a time, and only for tokens
// that predict something: the whole logits never exist.
class LossHead {
 public:
  LossHead(const Parameters& parameters, const std::string& name,
           const std::vector<int64_t>& trained_tokens = {});

  // As Pass::loss.
  at::Tensor operator()(const at::Tensor& x, const TokenBatch& batch,
                        std::optional<float> grad_scale) const;

 private:
  // As columns of this rank's logits. Another rank's word is none of them, nor of the padding.
  at::Tensor own_targets(const at::Tensor& targets) const;
  // fp32 [2, rows]: each row's logsumexp and target logit, over the whole vocabulary.
  at::Tensor whole_statistics(const at::Tensor& logits, const at::Tensor& targets) const;

  Parameter table_;
  std::optional<LowRank> adapter_;
  std::optional<TokenRows> token_rows_;
  TensorAxis axis_;
};

}  // namespace xlaunch
