#include "runtime/kernels/documents.h"

#include <ATen/ops/tensor.h>

#include <algorithm>

#include "runtime/kernels/transfer.h"

namespace xlaunch::kernels {

DocumentRun::DocumentRun(int64_t first_token, std::vector<int32_t> offsets, c10::Device device)
    : first_token_(first_token),
      offsets_(std::move(offsets)),
      bounds_(send(at::tensor(offsets_), device)) {
  for (int64_t i = 0; i < documents(); ++i) {
    longest_ = std::max<int64_t>(longest_, offsets_[i + 1] - offsets_[i]);
  }
}

at::Tensor DocumentRun::joined(const at::Tensor& x) const {
  return x.narrow(0, first_token_, offsets_.back()).unsqueeze(0);
}

at::Tensor DocumentRun::padded(const at::Tensor& x) const {
  at::Tensor rows = joined(x)[0];
  if (!is_even()) {
    std::vector<int64_t> sizes = rows.sizes().vec();
    sizes.front() = documents() * longest_;
    rows = rows.new_zeros(sizes).index_copy_(0, places(), rows);
  }
  return rows.unflatten(0, {documents(), longest_});
}

at::Tensor DocumentRun::unpadded(const at::Tensor& x) const {
  const at::Tensor rows = x.flatten(0, 1);
  return is_even() ? rows : rows.index_select(0, places());
}

const at::Tensor& DocumentRun::places() const {
  if (places_.defined()) return places_;
  std::vector<int64_t> places;
  for (int64_t i = 0; i < documents(); ++i) {
    for (int64_t at = 0; at < offsets_[i + 1] - offsets_[i]; ++at) {
      places.push_back(i * longest_ + at);
    }
  }
  places_ = send(at::tensor(places), bounds_.device());
  return places_;
}

Documents& Documents::of(const std::vector<int64_t>& offsets, c10::Device device) {
  thread_local Documents latest;
  if (latest.offsets_ != offsets || latest.bounds_.device() != device) {
    latest = Documents(offsets, device);
  }
  return latest;
}

Documents::Documents(const std::vector<int64_t>& offsets, c10::Device device) : offsets_(offsets) {
  for (const int64_t offset : offsets) {
    longest_ = std::max(longest_, offset - kept_.back());
    if (offset > kept_.back()) kept_.push_back(static_cast<int32_t>(offset));
  }
  bounds_ = send(at::tensor(kept_), device);
}

const std::vector<DocumentRun>& Documents::runs() {
  if (!runs_.empty()) return runs_;
  // The kernel pads each document of a run to the longest. A run may have as much padding as it has
  // tokens, plus `cheap_tokens`, which cost about as much time as one more call would. With its
  // padding, a run never exceeds twice the tokens of the whole micro-batch.
  constexpr int64_t cheap_tokens = 2048;
  std::vector<int32_t> own{0};
  int32_t first = 0;
  int64_t longest = 0;
  for (size_t i = 0; i + 1 < kept_.size(); ++i) {
    const int64_t length = kept_[i + 1] - kept_[i];
    const int64_t most_room =
        std::min<int64_t>(2 * (own.back() + length) + cheap_tokens, int64_t{2} * kept_.back());
    if (std::ssize(own) * std::max(longest, length) > most_room) {
      runs_.emplace_back(first, std::exchange(own, {0}), bounds_.device());
      first = kept_[i];
      longest = 0;
    }
    own.push_back(kept_[i + 1] - first);
    longest = std::max(longest, length);
  }
  runs_.emplace_back(first, std::move(own), bounds_.device());
  return runs_;
}

const LiveQueries& Documents::live_queries(const std::vector<int64_t>& idle) {
  if (idle == idle_) return live_;
  std::vector<int64_t> rows;
  std::vector<int32_t> bounds{0};
  int64_t longest = 0;
  for (size_t i = 0; i < idle.size(); ++i) {
    if (offsets_[i] == offsets_[i + 1]) continue;
    for (int64_t row = offsets_[i] + idle[i]; row < offsets_[i + 1]; ++row) rows.push_back(row);
    longest = std::max(longest, std::ssize(rows) - bounds.back());
    bounds.push_back(static_cast<int32_t>(rows.size()));
  }
  const c10::Device device = bounds_.device();
  live_ = {send(at::tensor(rows, at::kLong), device), send(at::tensor(bounds), device), longest};
  idle_ = idle;
  return live_;
}

const at::Tensor& Documents::position_parts() {
  if (position_parts_.defined()) return position_parts_;
  std::vector<float> parts;
  for (size_t document = 0; document + 1 < offsets_.size(); ++document) {
    for (int64_t at = 0; at < offsets_[document + 1] - offsets_[document]; ++at) {
      for (const int64_t mask : {0xFF, 0xFF00, ~0xFFFF, 0xFF, 0xFF00, ~0xFFFF}) {
        parts.push_back(static_cast<float>(at & mask));
      }
    }
  }
  position_parts_ = send(at::tensor(parts), bounds_.device()).view({-1, 1, position_columns});
  return position_parts_;
}

}  // namespace xlaunch::kernels
