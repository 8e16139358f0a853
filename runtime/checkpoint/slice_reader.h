#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/formats/safetensors.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

// Reads any slice of a tensor from the slices that files hold of it, however those were cut. Its
// own memory is bounded by a few megabytes. A Hugging Face folder is the case of one slice each.
class SliceReader {
 public:
  // Fills `values` with `count` elements of the named tensor, from `first` in row-major order.
  using ReadRange =
      std::function<void(const std::string& name, int64_t first, int64_t count, float* values)>;

  SliceReader() = default;
  // For tensors that a file holds in a form of its own.
  explicit SliceReader(ReadRange read_range) : read_range_(std::move(read_range)) {}
  explicit SliceReader(const StoredTensors& whole_tensors);

  // `stored` holds the elements of `slice`, in a dtype that can be trained.
  void add(const Slice& slice, const StoredTensor& stored);

  // Fills the flat tensor `values`, converting to its dtype and device.
  void read(const Slice& wanted, const at::Tensor& values) const;

 private:
  struct Source {
    Slice slice;
    StoredTensor stored;
  };

  // Fills `range`, fp32 on the host, with the whole tensor's elements from position `begin`.
  void read_range(const std::string& name, int64_t begin, const at::Tensor& range) const;

  std::map<std::string, std::vector<Source>> sources_;
  ReadRange read_range_;
};

}  // namespace xlaunch
