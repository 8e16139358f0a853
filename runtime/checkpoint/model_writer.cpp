#include "runtime/checkpoint/model_writer.h"

#include <ATen/ops/empty.h>
#include <fcntl.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "runtime/job/adapter/adapter_files.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/stage/parameter.h"

namespace xlaunch {

namespace {

constexpr int64_t part_limit_bytes = 5'000'000'000;
constexpr int64_t written_at_once = 1 << 18;

int64_t bytes_of(const TypedTensor& typed) {
  return element_count(typed.tensor.shape) * element_bytes(typed.dtype);
}

// transformers loads weights in the dtype that the config names, under v4's key or v5's.
std::string config_with_dtype(std::string_view text, DType dtype) {
  Json config = parse_json(decode_text(std::string(text), "config.json"), "config.json");
  const char* name = dtype == DType::fp32   ? "float32"
                     : dtype == DType::bf16 ? "bfloat16"
                                            : "float16";
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = name;
  }
  return config.dump(2) + "\n";
}

}  // namespace

ModelWriter::ModelWriter(fs::path folder, std::vector<TypedTensor> tensors)
    : draft_(std::move(folder)), tensors_(std::move(tensors)) {
  if (!tensors_.empty() && tensors_.front().tensor.name.starts_with(peft_prefix)) {
    parts_.push_back({adapter_weights_file, tensors_.size()});
    return;
  }
  int64_t part_bytes = 0;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (parts_.empty() || part_bytes + bytes_of(tensors_[i]) > part_limit_bytes) {
      parts_.emplace_back();
      part_bytes = 0;
    }
    part_bytes += bytes_of(tensors_[i]);
    parts_.back().end = i + 1;
  }
  for (size_t i = 0; i < parts_.size(); ++i) {
    parts_[i].name = parts_.size() == 1
                         ? single_weights_file
                         : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, parts_.size());
  }
}

void ModelWriter::open_next_part() {
  const size_t end = parts_.at(parts_opened_).end;
  file_ = File::create(draft_.path() / parts_[parts_opened_++].name, O_TRUNC);
  std::vector<TypedTensor> stored(tensors_.begin() + tensor_, tensors_.begin() + end);
  for (auto& [tensor, dtype] : stored) {
    if (tensor.transposed) std::ranges::reverse(tensor.shape);
  }
  file_->write(make_safetensors_header(stored));
}

void ModelWriter::append(const at::Tensor& values) {
  if (!file_) open_next_part();
  const TensorShape& tensor = tensors_.at(tensor_).tensor;
  if (tensor.transposed) {
    if (elements_written_ == 0) untransposed_ = at::empty(tensor.shape, at::kFloat);
    untransposed_.view(-1).narrow(0, elements_written_, values.numel()).copy_(values);
  } else {
    write(values);
  }
  elements_written_ += values.numel();
  if (elements_written_ < element_count(tensor.shape)) return;
  if (tensor.transposed) write(std::exchange(untransposed_, {}).t().contiguous().view(-1));
  elements_written_ = 0;
  if (++tensor_ == parts_[parts_opened_ - 1].end) std::exchange(file_, std::nullopt)->sync();
}

void ModelWriter::write(const at::Tensor& values) {
  const auto& [tensor, dtype] = tensors_[tensor_];
  for (const at::Tensor& chunk : values.split(written_at_once)) {
    const at::Tensor converted = chunk.to(scalar_type(dtype)).cpu();
    if (!std::isfinite(converted.abs().max().item<float>())) {
      fail("{} is not finite in {}; {}", tensor.name, name_of(dtype),
           dtype == DType::fp16 ? "try --save_dtype bf16" : "lower the learning rate");
    }
    file_->write({static_cast<const char*>(converted.const_data_ptr()), converted.nbytes()});
  }
}

void ModelWriter::publish(const Companions& companions) {
  if (tensor_ != tensors_.size()) {
    fail("only {} of {} tensors were written", tensor_, tensors_.size());
  }
  for (const auto& [name, content] : companions) {
    const fs::path file = draft_.path() / name;
    fs::create_directories(file.parent_path());
    write_file_atomically(
        file, name == "config.json" ? config_with_dtype(content, tensors_.front().dtype) : content);
  }
  if (parts_.size() > 1) write_index();
  draft_.publish();
}

void ModelWriter::write_index() const {
  nlohmann::json weight_map;
  int64_t total_bytes = 0;
  size_t i = 0;
  for (const Part& part : parts_) {
    for (; i < part.end; ++i) {
      weight_map[tensors_[i].tensor.name] = part.name;
      total_bytes += bytes_of(tensors_[i]);
    }
  }
  const nlohmann::json index{{"metadata", {{"total_size", total_bytes}}},
                             {"weight_map", weight_map}};
  write_file_atomically(draft_.path() / weights_index_file, index.dump(2) + "\n");
}

}  // namespace xlaunch
