#include "runtime/blocks/prefixes/bundle.h"

#include <ATen/ops/index_select.h>

namespace xlaunch {

at::Tensor Bundle::spread(const at::Tensor& x) const {
  return places.defined() ? x.index_select(0, places) : x;
}

at::Tensor Bundle::spread_own(const at::Tensor& x) const {
  if (!places.defined()) return x;
  const at::Tensor rows =
      own_places.defined() ? x.index_select(0, own_places) : x.narrow(0, first_own, own.numel());
  return x.new_zeros({offsets.back(), x.size(1)}).index_add_(0, own, rows);
}

std::vector<Bundle> bundles_of(const TokenBatch& batch) {
  if (batch.shared_prefixes) return batch.shared_prefixes->bundles;
  return {Bundle{batch.offsets, batch.positions}};
}

at::Tensor own_rows(const TokenBatch& batch, const std::vector<Bundle>& bundles,
                    const OfBundle& rows_of) {
  if (!batch.shared_prefixes) return rows_of(bundles.front());
  at::Tensor all;
  for (const Bundle& bundle : bundles) {
    const at::Tensor rows = rows_of(bundle);
    if (!all.defined()) all = rows.new_empty({batch.ids.numel(), rows.size(1)});
    if (bundle.own_places.defined()) {
      all.index_copy_(0, bundle.own_places, rows.index_select(0, bundle.own));
    } else {
      at::Tensor part = all.narrow(0, bundle.first_own, bundle.own.numel());
      at::index_select_out(part, rows, 0, bundle.own);
    }
  }
  return all;
}

// In fp32, since a token may be part of many examples.
at::Tensor summed_rows(const TokenBatch& batch, const std::vector<Bundle>& bundles,
                       const OfBundle& rows_of) {
  if (!batch.shared_prefixes) return rows_of(bundles.front());
  at::Tensor sums;
  at::ScalarType type = at::kFloat;
  for (const Bundle& bundle : bundles) {
    at::Tensor rows = rows_of(bundle);
    type = rows.scalar_type();
    rows = rows.to(at::kFloat);
    if (!sums.defined()) sums = rows.new_zeros({batch.ids.numel(), rows.size(1)});
    sums.index_add_(0, bundle.places, rows);
  }
  return sums.to(type);
}

}  // namespace xlaunch
