#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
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
  SliceReader() = default;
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
};

}  // namespace xlaunch
