#include "runtime/checkpoint/slice_reader.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "env/base/error.h"
#include "runtime/formats/packed_weights.h"
#include "runtime/formats/weight_files.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

namespace {

constexpr int64_t read_at_once = 1 << 20;

void read_elements(const StoredTensor& stored, int64_t first, const at::Tensor& values) {
  // A packed tensor's values are exact in fp32, and may not be in its dtype.
  if (stored.packed) {
    return expand_packed_elements(stored, first, values.numel(), DType::fp32, values.data_ptr());
  }
  const bool converts = stored.dtype != DType::fp32;
  const at::Tensor raw = converts ? at::empty(values.sizes(), scalar_type(*stored.dtype)) : values;
  read_stored_elements(stored, first, raw.numel(), raw.data_ptr());
  if (converts) values.copy_(raw);
}

}  // namespace

SliceReader::SliceReader(const StoredTensors& whole_tensors) {
  for (const auto& [name, stored] : whole_tensors) {
    if (stored.pieces.empty()) add({.name = name, .count = element_count(stored.shape)}, stored);
    int64_t offset = 0;
    for (const StoredTensor& piece : stored.pieces) {
      add({.name = name, .offset = offset, .count = element_count(piece.shape)}, piece);
      offset += element_count(piece.shape);
    }
  }
}

void SliceReader::add(const Slice& slice, const StoredTensor& stored) {
  sources_[slice.name].push_back({slice, stored});
}

void SliceReader::read(const Slice& wanted, const at::Tensor& values) const {
  for (int64_t begin = 0; begin < wanted.count; begin += read_at_once) {
    const Slice part = wanted.part(begin, std::min(begin + read_at_once, wanted.count));
    const at::Tensor target = values.narrow(0, begin, part.count);
    const int64_t start = part.position(0);
    const bool is_direct = target.is_cpu() && target.scalar_type() == at::kFloat;
    const at::Tensor staged = is_direct ? target : at::empty({part.count}, at::kFloat);
    if (part.is_contiguous()) {
      read_range(part.name, start, staged);
    } else {
      const at::Tensor range = at::empty({part.position(part.count - 1) + 1 - start}, at::kFloat);
      read_range(part.name, start, range);
      part.for_each_run([from = range.data_ptr<float>(), to = staged.data_ptr<float>(), start](
                            int64_t i, int64_t position, int64_t length) {
        std::copy_n(from + (position - start), length, to + i);
      });
    }
    if (!is_direct) target.copy_(staged);
  }
}

void SliceReader::read_range(const std::string& name, int64_t begin,
                             const at::Tensor& range) const {
  if (read_range_) return read_range_(name, begin, range.numel(), range.data_ptr<float>());
  const auto sources = sources_.find(name);
  if (sources == sources_.end()) {
    refuse("the saved state lacks {}; use one saved for this model", name);
  }
  int64_t found = 0;
  for (const auto& [slice, stored] : sources->second) {
    const int64_t first = slice.count_before(begin);
    const int64_t end = slice.count_before(begin + range.numel());
    if (first == end) continue;
    const Slice part = slice.part(first, end);
    found += part.count;
    if (part.is_contiguous()) {
      read_elements(stored, first, range.narrow(0, part.position(0) - begin, part.count));
      continue;
    }
    const at::Tensor packed = at::empty({part.count}, at::kFloat);
    read_elements(stored, first, packed);
    part.for_each_run([from = packed.data_ptr<float>(), to = range.data_ptr<float>(), begin](
                          int64_t i, int64_t position, int64_t length) {
      std::copy_n(from + i, length, to + (position - begin));
    });
  }
  if (found != range.numel()) {
    refuse("the saved slices of {} do not cover it exactly; use another checkpoint", name);
  }
}

}  // namespace xlaunch
