#include "runtime/formats/weight_files.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "runtime/formats/pickled_weights.h"

namespace xlaunch {
namespace {

StoredTensors read_header(const fs::path& file) {
  if (file.extension() == ".safetensors") return read_safetensors_header(file);
  return find_pickled_tensors(MappedFile(file).bytes(), file);
}

template <class Element>
void gather_strided(const StoredTensor& stored, int64_t first, int64_t count, char* elements) {
  constexpr int64_t width = sizeof(Element);
  const MappedFile file(stored.file);
  const int64_t step = stored.strides.back() * width;
  for (int64_t done = 0; done < count;) {
    int64_t offset = stored.offset;
    int64_t rest = first + done;
    const int64_t run = std::min(count - done, stored.shape.back() - rest % stored.shape.back());
    for (size_t dim = stored.shape.size(); dim-- > 0; rest /= stored.shape[dim]) {
      offset += rest % stored.shape[dim] * stored.strides[dim] * width;
    }
    if (offset + (run - 1) * step + width > std::ssize(file.bytes())) {
      refuse("{}: changed while it was read; wait until it is written", stored.file.string());
    }
    for (int64_t i = 0; i < run; ++i, ++done) {
      std::memcpy(elements + done * width, file.bytes().data() + offset + i * step, width);
    }
  }
}

}  // namespace

std::vector<std::string> weight_files_of(const fs::path& entry) {
  if (entry.extension() != ".json") return {entry.filename()};
  // Unordered, because a large model's index has many thousands of keys.
  const auto json = nlohmann::json::parse(read_text(entry, size_t{64} << 20), nullptr, false);
  if (!json.is_object() || !json.contains("weight_map") || !json["weight_map"].is_object()) {
    refuse("{}: is broken JSON or has no weight_map; download or copy the file again",
           entry.string());
  }
  const std::string extension = entry.stem().stem().extension();
  std::set<std::string> names;
  for (const auto& [tensor, file] : json["weight_map"].items()) {
    const std::string name = file.is_string() ? file.get<std::string>() : "";
    if (!name.ends_with(extension) ||
        name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      refuse("{}: the file of {:?} is {:?}; it must be a {} file in the same folder",
             entry.string(), tensor, name, extension.substr(1));
    }
    names.insert(name);
  }
  return {names.begin(), names.end()};
}

StoredTensors read_weight_headers(const fs::path& folder) {
  for (const char* entry : weights_entry_files) {
    if (!fs::exists(folder / entry)) continue;
    StoredTensors tensors;
    if (fs::exists(folder / grown_weights_file)) tensors = read_header(folder / grown_weights_file);
    for (const std::string& name : weight_files_of(folder / entry)) {
      tensors.merge(read_header(folder / name));
    }
    return tensors;
  }
  refuse("{}: has no {} or pytorch_model.bin; name a folder that holds the model's weights",
         folder.string(), single_weights_file);
}

void read_stored_elements(const StoredTensor& stored, int64_t first, int64_t count,
                          void* elements) {
  if (!stored.strides.empty()) {
    const auto gather =
        stored.dtype == DType::fp32 ? gather_strided<uint32_t> : gather_strided<uint16_t>;
    return gather(stored, first, count, static_cast<char*>(elements));
  }
  const int64_t width = element_bytes(*stored.dtype);
  File::open(stored.file).read_at(stored.offset + first * width, elements, count * width);
}

}  // namespace xlaunch
