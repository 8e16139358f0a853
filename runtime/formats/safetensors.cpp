#include "runtime/formats/safetensors.h"

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/file.h"

namespace xlaunch {

namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr int64_t length_bytes = 8;
constexpr uint64_t header_limit_bytes = 100'000'000;  // the format's own
constexpr double most_elements = 0x1p50;

[[noreturn]] void refuse_damaged(const fs::path& file, std::string_view cause) {
  refuse("{}: {}; download or copy the file again", file.string(), cause);
}

// Empty unless `entry` has `key` and it is a list of sizes.
std::optional<Shape> sizes_at(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape sizes;
  for (const auto& size : *list) {
    if (!size.is_number_unsigned() || size.get<double>() > most_elements) return std::nullopt;
    sizes.push_back(size);
  }
  return sizes;
}

bool fills(const StoredTensor& tensor, int64_t bytes) {
  double elements = 1;
  for (const int64_t size : tensor.shape) {
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (elements > most_elements || bytes < 0) return false;
  return !tensor.dtype || element_count(tensor.shape) * element_bytes(*tensor.dtype) == bytes;
}

}  // namespace

void refuse_lfs_pointer(std::string_view start, const fs::path& file) {
  if (!start.starts_with("version https://git-lfs")) return;
  refuse("{}: is a Git LFS pointer, not weights; run `git lfs pull` in that folder", file.string());
}

std::string read_header_text(const File& file, int64_t offset) {
  std::string start(std::min<int64_t>(file.size() - offset, 64), '\0');
  file.read_at(offset, start.data(), start.size());
  refuse_lfs_pointer(start, file.path());
  if (file.size() <= length_bytes) {
    refuse_damaged(file.path(), fmt::format("is truncated to {} bytes", file.size()));
  }
  uint64_t length = 0;
  std::memcpy(&length, start.data(), length_bytes);
  if (length > header_limit_bytes || start[length_bytes] != '{') {
    refuse_damaged(file.path(), "is not a safetensors file");
  }
  if (static_cast<int64_t>(length) > file.size() - length_bytes) {
    refuse_damaged(file.path(),
                   fmt::format("is truncated to {} bytes, inside its header", file.size()));
  }
  std::string text(length, '\0');
  file.read_at(offset + length_bytes, text.data(), length);
  return text;
}

StoredTensors read_safetensors_header(const fs::path& file, int64_t offset) {
  const File opened = File::open(file);
  const std::string text = read_header_text(opened, offset);
  const auto header = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse_damaged(file, "its header is broken JSON");

  const int64_t data_start = offset + length_bytes + std::ssize(text);
  int64_t needed_bytes = data_start;
  StoredTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const auto shape = sizes_at(entry, "shape");
    const auto range = sizes_at(entry, "data_offsets");
    if (!shape || !range || range->size() != 2 || !entry.contains("dtype") ||
        !entry["dtype"].is_string()) {
      refuse_damaged(file, fmt::format("the header's entry for {:?} is damaged", name));
    }
    StoredTensor tensor{file, entry["dtype"], std::nullopt, *shape, data_start + range->front()};
    for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
      if (tensor.dtype_name == format_name(dtype)) tensor.dtype = dtype;
    }
    tensor.bytes = range->back() - range->front();
    if (!fills(tensor, tensor.bytes)) {
      refuse_damaged(file, fmt::format("the size of {:?} does not match its shape", name));
    }
    needed_bytes = std::max(needed_bytes, data_start + range->back());
    tensors.emplace(name, std::move(tensor));
  }
  if (opened.size() < needed_bytes) {
    refuse_damaged(file,
                   fmt::format("is truncated to {} of {} bytes", opened.size(), needed_bytes));
  }
  return tensors;
}

std::string make_safetensors_header(const std::vector<TypedTensor>& tensors) {
  std::vector<HeaderEntry> entries;
  entries.reserve(tensors.size());
  for (const auto& [tensor, dtype] : tensors) {
    entries.push_back({tensor.name, std::string(format_name(dtype)), tensor.shape,
                       element_count(tensor.shape) * element_bytes(dtype)});
  }
  return make_header_of_entries(entries);
}

std::string make_header_of_entries(const std::vector<HeaderEntry>& entries) {
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const auto& [name, dtype_name, shape, bytes] : entries) {
    header[name] = {
        {"dtype", dtype_name}, {"shape", shape}, {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = header.dump();
  text.append((length_bytes - text.size() % length_bytes) % length_bytes, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), length_bytes) + text;
}

}  // namespace xlaunch
