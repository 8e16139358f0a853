#include "runtime/blocks/rope.h"

#include <ATen/ops/tensor.h>
#include <fmt/ranges.h>

#include "runtime/blocks/decoding.h"
#include "runtime/kernels/rows.h"

namespace xlaunch {

Rope::Rope(const RopeShape& shape, int64_t head_dim, c10::Device device, int64_t rows_per_token)
    : longest_short_(shape.longest_short),
      gain_(shape.gain),
      head_dim_(head_dim),
      rows_per_token_(rows_per_token),
      angles_name_(fmt::format("angles {} {} {} {} {}", rows_per_token, shape.frequencies,
                               shape.gain, shape.long_frequencies, shape.longest_short)) {
  if (!shape.frequencies.empty()) frequencies_ = at::tensor(shape.frequencies).to(device);
  if (!shape.long_frequencies.empty()) {
    long_frequencies_ = at::tensor(shape.long_frequencies).to(device);
  }
}

// An example's own length chooses, so that its neighbours in the batch do not matter.
at::Tensor Rope::frequencies_of(const TokenBatch& batch) const {
  if (!long_frequencies_.defined()) return frequencies_.unsqueeze(0);
  if (batch.whole != nullptr) return batch.part_of(frequencies_of(*batch.whole));
  at::Tensor by_token = frequencies_.repeat({batch.ids.size(0), 1});
  for (size_t example = 0; example + 1 < batch.offsets.size(); ++example) {
    const int64_t length =
        batch.decoding ? batch.decoding->length_of(example) : batch.length_of(example);
    if (length > longest_short_) {
      by_token.slice(0, batch.offsets[example], batch.offsets[example + 1])
          .copy_(long_frequencies_);
    }
  }
  return by_token;
}

Rope::Angles Rope::angles_of(const TokenBatch& batch, SharedTensors& shared) const {
  Angles& angles = shared[angles_name_];
  if (angles.empty() && frequencies_.defined()) {
    const at::Tensor radians = batch.positions.unsqueeze(1)
                                   .mul(frequencies_of(batch))
                                   .unsqueeze(1)
                                   .expand({-1, rows_per_token_, -1})
                                   .flatten(0, 1);
    angles = {radians.cos().mul_(gain_), radians.sin().mul_(gain_)};
  }
  return angles;
}

void Rope::rotate(const at::Tensor& x, int64_t heads, const Angles& angles, bool inverse) const {
  if (angles.empty()) return;
  const at::Tensor rows = x.view({x.size(0) * rows_per_token_, x.size(1) / rows_per_token_});
  const int64_t turned = 2 * angles[0].size(1);
  if (turned == head_dim_) return kernels::rotate_heads(rows, heads, angles[0], angles[1], inverse);
  const at::Tensor parts =
      rows.narrow(1, 0, heads * head_dim_).unflatten(1, {heads, head_dim_}).narrow(2, 0, turned);
  const at::Tensor packed = parts.clone(at::MemoryFormat::Contiguous);
  kernels::rotate_heads(packed.flatten(1), heads, angles[0], angles[1], inverse);
  parts.copy_(packed);
}

}  // namespace xlaunch
