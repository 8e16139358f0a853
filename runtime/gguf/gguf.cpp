#include "runtime/gguf/gguf.h"

#include <fcntl.h>

#include <algorithm>
#include <memory>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/progress.h"
#include "runtime/formats/packed_weights.h"
#include "runtime/gguf/architecture.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace gguf {
namespace {

constexpr int64_t elements_at_once = 1 << 20;

void read_floats(const StoredTensor& stored, int64_t first, std::span<float> values) {
  const int64_t count = std::ssize(values);
  if (!stored.pieces.empty()) {
    const int64_t each = element_count(stored.pieces.front().shape);
    for (int64_t done = 0, length = 0; done < count; done += length) {
      const int64_t at = (first + done) % each;
      length = std::min(count - done, each - at);
      read_floats(stored.pieces[(first + done) / each], at, values.subspan(done, length));
    }
  } else if (stored.packed) {
    expand_packed_elements(stored, first, count, DType::fp32, values.data());
  } else if (stored.dtype == DType::fp32) {
    read_stored_elements(stored, first, count, values.data());
  } else {
    std::string bytes(2 * count, '\0');
    read_stored_elements(stored, first, count, bytes.data());
    decode(bytes.data(), stored.dtype == DType::bf16 ? ElementType::bf16 : ElementType::f16,
           values);
  }
}

// Vectors and routers stay exact, as llama.cpp expects.
ElementType type_for(const Tensor& tensor, ElementType wanted) {
  if (tensor.shape.size() == 1 || tensor.name.ends_with("ffn_gate_inp.weight")) {
    return ElementType::f32;
  }
  const bool is_ragged = wanted == ElementType::q8_0 && tensor.columns() % block_elements != 0;
  return is_ragged ? ElementType::f16 : wanted;
}

// `values` has room for whole rows. Neighbours in the source are read together.
void read_rows(const ModelFiles& model, const Tensor& tensor, int64_t first,
               std::span<float> values) {
  const int64_t columns = tensor.columns();
  const int64_t rows = std::ssize(values) / columns;
  if (tensor.source.empty()) {
    std::copy_n(tensor.values.begin() + first, rows, values.begin());
    return;
  }
  const auto source_of = [&](int64_t row) {
    return tensor.source_row ? tensor.source_row(first + row) : first + row;
  };
  for (int64_t row = 0, end = 0; row < rows; row = end) {
    while (end < rows && source_of(end) == source_of(row) + end - row) ++end;
    read_floats(model.weights.at(tensor.source), source_of(row) * columns,
                values.subspan(row * columns, (end - row) * columns));
  }
  if (tensor.shift == 0) return;
  for (float& value : values) value += tensor.shift;
}

void write_tensor(const ModelFiles& model, const Tensor& tensor, ElementType type,
                  const File& file) {
  const int64_t at_once = std::max<int64_t>(elements_at_once / tensor.columns(), 1);
  for (int64_t row = 0; row < tensor.rows(); row += at_once) {
    std::vector<float> values(std::min(at_once, tensor.rows() - row) * tensor.columns());
    read_rows(model, tensor, row, values);
    std::string bytes(bytes_of(std::ssize(values), type), '\0');
    if (!encode(values, type, bytes.data())) {
      refuse(
          "{} has a value that this type cannot hold; use --gguf_type bf16, or undamaged weights",
          tensor.source);
    }
    file.write(bytes);
  }
  const int64_t written = bytes_of(element_count(tensor.shape), type);
  file.write(std::string(round_up(written, alignment) - written, '\0'));
}

class WeightReader {
 public:
  WeightReader(const fs::path& path, const ModelFiles& model)
      : file_(path),
        places_(find_tensors(file_.bytes(), path.native())),
        tensors_(map_tensors(model)) {
    for (const Tensor& tensor : tensors_) {
      const auto found = places_.find(tensor.name);
      if (found != places_.end() && found->second.elements == element_count(tensor.shape)) continue;
      refuse("{}: was not exported from {} ({} differs); name the model that it was", path.string(),
             model.folder.string(), tensor.name);
    }
  }

  void read(const std::string& name, int64_t first, int64_t count, float* values) {
    if (name != current_) find_rows(name);
    const int64_t columns = rows_.front().first->columns();
    std::vector<float> whole(columns);
    for (int64_t done = 0, length = 0; done < count; done += length) {
      const auto [tensor, row] = rows_.at((first + done) / columns);
      const TensorPlace& place = places_.at(tensor->name);
      decode(file_.bytes().data() + place.offset + row * bytes_of(columns, place.type), place.type,
             whole);
      const int64_t at = (first + done) % columns;
      length = std::min(count - done, columns - at);
      for (int64_t i = 0; i < length; ++i) values[done + i] = whole[at + i] - tensor->shift;
    }
  }

 private:
  void find_rows(const std::string& name) {
    current_ = name;
    rows_.clear();
    for (const Tensor& tensor : tensors_) {
      for (int64_t row = 0; tensor.source == name && row < tensor.rows(); ++row) {
        const auto own = static_cast<size_t>(tensor.source_row ? tensor.source_row(row) : row);
        rows_.resize(std::max(rows_.size(), own + 1));
        rows_[own] = {&tensor, row};
      }
    }
  }

  MappedFile file_;
  std::map<std::string, TensorPlace> places_;
  std::vector<Tensor> tensors_;
  // For each row of the model's tensor that was read last, the file's tensor and row.
  std::string current_;
  std::vector<std::pair<const Tensor*, int64_t>> rows_;
};

}  // namespace
}  // namespace gguf

void write_gguf(const ModelFiles& model, std::string_view type, const std::vector<int32_t>& stops,
                const std::string& name, const fs::path& file) {
  using gguf::ElementType;
  // With the number by which the format says what most tensors are.
  const auto [wanted, file_type] = type == "q8_0"   ? std::pair{ElementType::q8_0, 7}
                                   : type == "bf16" ? std::pair{ElementType::bf16, 32}
                                                    : std::pair{ElementType::f16, 1};
  gguf::Header header;
  std::vector<gguf::Tensor> tensors = gguf::describe_model(model, header);
  std::ranges::move(gguf::map_tensors(model), std::back_inserter(tensors));
  header.add_text("general.name", name);
  header.add_count("general.file_type", file_type);
  header.add_count("general.quantization_version", 2);
  gguf::describe_tokenizer(model, stops, header);
  int64_t ragged = 0;
  for (const gguf::Tensor& tensor : tensors) {
    const ElementType own = gguf::type_for(tensor, wanted);
    header.add_tensor(tensor.name, tensor.shape, own);
    ragged += own != wanted && own != ElementType::f32 ? 1 : 0;
  }
  if (ragged > 0) notice("{} matrices stay in f16, since their rows are no multiple of 32", ragged);

  const File output = File::create(file, O_TRUNC);
  output.write(header.bytes());
  ProgressBar bar("export", static_cast<double>(tensors.size()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    gguf::write_tensor(model, tensors[i], gguf::type_for(tensors[i], wanted), output);
    bar.update(static_cast<double>(i + 1), tensors[i].name);
  }
  output.sync();
  if (!model.carried.empty()) notice("the file holds the text model alone, without its towers");
}

std::function<void(const std::string&, int64_t, int64_t, float*)> read_gguf_weights(
    const fs::path& file, const ModelFiles& model) {
  return std::bind_front(&gguf::WeightReader::read,
                         std::make_shared<gguf::WeightReader>(file, model));
}

}  // namespace xlaunch
