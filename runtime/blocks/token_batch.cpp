#include "runtime/blocks/token_batch.h"

#include <ATen/ops/tensor.h>

#include "env/base/error.h"
#include "runtime/blocks/prefixes/bundle.h"
#include "runtime/kernels/transfer.h"

namespace xlaunch {

TokenBatch TokenBatch::stretch(int64_t first, int64_t count) const {
  return {.ids = ids.narrow(0, first, count),
          .positions = positions.narrow(0, first, count),
          .dropout_keys = dropout_keys,
          .pool = pool,
          .whole = this,
          .first_in_whole = first};
}

at::Tensor TokenBatch::uses() const {
  if (whole == nullptr) return shared_prefixes ? shared_prefixes->uses : at::Tensor();
  const at::Tensor all = whole->uses();
  return all.defined() ? part_of(all) : all;
}

int64_t TokenBatch::length_of(size_t example) const {
  return offsets[example + 1] - offsets[example] +
         (shared_prefixes ? shared_prefixes->borrowed[example] : 0);
}

const at::Tensor& TokenBatch::dropout_counters() const {
  if (shared_prefixes) fail("a block draws noise, but its shape does not say is_noisy");
  if (made_counters.defined()) return made_counters;
  if (whole != nullptr) return made_counters = part_of(whole->dropout_counters());
  std::vector<int64_t> counters;
  for (size_t example = 0; example < dropout_keys.size(); ++example) {
    const RandomKey key = dropout_keys[example].fold("tokens");
    for (int64_t i = 0; i < offsets[example + 1] - offsets[example]; ++i) {
      counters.push_back(static_cast<int64_t>(key.bits(i)));
    }
  }
  made_counters = kernels::send(at::tensor(counters, at::kLong), ids.device());
  return made_counters;
}

}  // namespace xlaunch
