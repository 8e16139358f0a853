#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace xlaunch::kernels {

// Consecutive documents that the memory-efficient kernel takes in one call. The kernel reserves as
// much memory for each as for the longest, so documents of very uneven length go in several runs.
class DocumentRun {
 public:
  DocumentRun(int64_t first_token, std::vector<int32_t> offsets, c10::Device device);

  int64_t longest() const { return longest_; }
  // int32: where each document begins within the run, and where the last ends.
  const at::Tensor& bounds() const { return bounds_; }

  // This run's rows of x [tokens, ...], as [1, its tokens, ...].
  at::Tensor joined(const at::Tensor& x) const;
  // The same as [documents, longest, ...], with zeros after each document; and back again.
  at::Tensor padded(const at::Tensor& x) const;
  at::Tensor unpadded(const at::Tensor& x) const;

 private:
  int64_t documents() const { return std::ssize(offsets_) - 1; }
  bool is_even() const { return documents() * longest_ == offsets_.back(); }
  const at::Tensor& places() const;

  int64_t first_token_;
  std::vector<int32_t> offsets_;
  int64_t longest_ = 0;
  at::Tensor bounds_;
  // Each token's row among the padded ones, once that has been asked for.
  mutable at::Tensor places_;
};

// The queries that are not idle, which are the last of each document.
struct LiveQueries {
  at::Tensor rows;    // int64
  at::Tensor bounds;  // as Documents::bounds(), among those rows
  int64_t longest = 0;
};

// What the fused kernels need to know of a micro-batch's documents, on the device. All layers share
// it, so it is sent once.
class Documents {
 public:
  static constexpr int64_t position_columns = 6;

  // Valid until this thread asks for other offsets.
  static Documents& of(const std::vector<int64_t>& offsets, c10::Device device);

  // int32, without empty documents.
  const at::Tensor& bounds() const { return bounds_; }
  int64_t longest() const { return longest_; }
  const std::vector<DocumentRun>& runs();
  // `idle` is as in Attention.
  const LiveQueries& live_queries(const std::vector<int64_t>& idle);
  // fp32 [tokens, 1, position_columns]: each token's position as three terms that 16 bits hold
  // exactly, and then the same three again. ALiBi multiplies them by the two parts of a slope.
  const at::Tensor& position_parts();

 private:
  Documents() = default;
  Documents(const std::vector<int64_t>& offsets, c10::Device device);

  std::vector<int64_t> offsets_;
  std::vector<int32_t> kept_{0};
  at::Tensor bounds_;
  int64_t longest_ = 0;
  std::vector<DocumentRun> runs_;
  std::vector<int64_t> idle_;
  LiveQueries live_;
  at::Tensor position_parts_;
};

}  // namespace xlaunch::kernels
