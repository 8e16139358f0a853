#include "runtime/gguf/gguf.h"

#include <fcntl.h>

#include <algorithm>
#include <cmath>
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

// Vectors, biases, filters and routers stay exact, as llama.cpp expects.
ElementType type_for(const Tensor& tensor, ElementType wanted) {
  const auto is = [&](std::string_view end) { return tensor.name.ends_with(end); };
  if (tensor.shape.size() == 1 || is(".bias") || is("conv1d.weight") || is("ffn_gate_inp.weight")) {
    return ElementType::f32;
  }
  const bool is_ragged = wanted == ElementType::q8_0 && tensor.columns() % block_elements != 0;
  return is_ragged ? ElementType::f16 : wanted;
}

float in_form(float value, Tensor::Form form) {
  return form == Tensor::Form::same       ? value
         : form == Tensor::Form::plus_one ? value + 1
                                          : -std::exp(value);
}

float out_of_form(float value, Tensor::Form form) {
  return form == Tensor::Form::same       ? value
         : form == Tensor::Form::plus_one ? value - 1
                                          : std::log(-value);
}

// `values` has room for whole rows. Pieces that follow or alternate in the source are read
// together.
void read_rows(const ModelFiles& model, const Tensor& tensor, int64_t first_row,
               std::span<float> values) {
  if (tensor.source.empty()) {
    std::copy_n(tensor.values.begin() + first_row, values.size(), values.begin());
    return;
  }
  const int64_t length = tensor.piece_elements();
  const int64_t first = first_row * tensor.columns() / length;
  const int64_t last = first + std::ssize(values) / length;
  const auto follows = [&](int64_t piece) {
    const int64_t step = tensor.source_of(piece) - tensor.source_of(piece - 1);
    return step == 1 || step == 2;
  };
  std::vector<float> read;
  for (int64_t piece = first; piece < last;) {
    int64_t end = piece + 1;
    while (end < last && follows(end)) ++end;
    const int64_t start = tensor.source_of(piece);
    read.resize((tensor.source_of(end - 1) + 1 - start) * length);
    read_floats(model.weights.at(tensor.source), start * length, read);
    for (; piece < end; ++piece) {
      std::copy_n(read.begin() + (tensor.source_of(piece) - start) * length, length,
                  values.begin() + (piece - first) * length);
    }
  }
  for (float& value : values) value = in_form(value, tensor.form);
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
    if (name != current_) find_pieces(name);
    const int64_t each = pieces_.front().first->piece_elements();
    std::vector<float> row(pieces_.front().first->columns());
    const int64_t columns = std::ssize(row);
    const char* decoded = nullptr;
    for (int64_t done = 0, length = 0; done < count; done += length) {
      const auto [tensor, piece] = pieces_.at((first + done) / each);
      const int64_t within = (first + done) % each;
      const int64_t at = piece * each + within;
      const TensorPlace& place = places_.at(tensor->name);
      const char* bytes =
          file_.bytes().data() + place.offset + at / columns * bytes_of(columns, place.type);
      if (std::exchange(decoded, bytes) != bytes) decode(bytes, place.type, row);
      length = std::min(count - done, each - within);
      for (int64_t i = 0; i < length; ++i) {
        values[done + i] = out_of_form(row[at % columns + i], tensor->form);
      }
    }
  }

 private:
  void find_pieces(const std::string& name) {
    current_ = name;
    pieces_.clear();
    for (const Tensor& tensor : tensors_) {
      if (tensor.source != name) continue;
      for (int64_t piece = 0; piece < element_count(tensor.shape) / tensor.piece_elements();
           ++piece) {
        const auto own = static_cast<size_t>(tensor.source_of(piece));
        pieces_.resize(std::max(pieces_.size(), own + 1));
        pieces_[own] = {&tensor, piece};
      }
    }
  }

  MappedFile file_;
  std::map<std::string, TensorPlace> places_;
  std::vector<Tensor> tensors_;
  // For each piece of the model's tensor that was read last, the file's tensor and piece.
  std::string current_;
  std::vector<std::pair<const Tensor*, int64_t>> pieces_;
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
