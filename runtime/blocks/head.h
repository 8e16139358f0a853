#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "runtime/blocks/logits.h"
#include "runtime/blocks/token_batch.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

// The output projection and the log-softmax, a chunk of tokens at a time, and only for tokens that
// predict something: the whole logits never exist.
class Head {
 public:
  // The arguments are OutputTable's.
  Head(const Parameters& parameters, const std::string& name,
       const std::vector<int64_t>& trained_tokens = {}, float logit_cap = 0)
      : table_(parameters, name, trained_tokens, logit_cap) {}

  // As Pass::score. Returns fp32 [targets]: the log-probability of each of the batch's targets or,
  // if the batch has a teacher, the divergence from that.
  // Without weights it leaves some chunks' logits in `kept`, which a call with weights uses up.
  at::Tensor operator()(const at::Tensor& x, const TokenBatch& batch, const at::Tensor& weights,
                        std::vector<at::Tensor>& kept) const;

  // For other uses than a score.
  Logits logits(const at::Tensor& x, const TokenBatch& batch) const {
    return {table_, x, batch, /*learn=*/false};
  }

 private:
  OutputTable table_;
};

}  // namespace xlaunch
