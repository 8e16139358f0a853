#include "runtime/checkpoint/merge.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/json.h"
#include "env/progress.h"
#include "runtime/checkpoint/export.h"
#include "runtime/checkpoint/model_writer.h"
#include "runtime/spec/adapter_base.h"
#include "runtime/spec/adapter_files.h"
#include "runtime/spec/adapter_shape.h"

namespace xlaunch {

namespace {

constexpr int64_t chunk_elements = 1 << 20;

// An adapter's tensors, wherever they are kept.
struct Adapter {
  explicit Adapter(const fs::path& source) : folder(source) {
    if (fs::exists(source / adapter_config_file) && !fs::exists(source / "manifest.json")) {
      for (const auto& [name, stored] : read_adapter_header(source)) shapes[name] = stored.shape;
      return;
    }
    checkpoint = open_for_export(source);
    folder = checkpoint->folder();
    for (const auto& [tensor, dtype] : checkpoint->manifest().tensors) {
      shapes[tensor.name] = tensor.shape;
    }
  }

  // Refuses tensors other than those that `model` trains.
  SliceReader open(const ModelShape& model) const {
    if (!checkpoint) return SliceReader(open_adapter_weights(folder, model));
    check_adapter_shapes(shapes, model, folder);
    return *checkpoint->reader(weights_kind);
  }

  fs::path folder;
  std::optional<Checkpoint> checkpoint;
  std::map<std::string, Shape> shapes;
};

// Rows `begin` to `end` of a tensor with `columns` elements in each.
at::Tensor read_rows(const SliceReader& reader, const std::string& name, int64_t columns,
                     int64_t begin, int64_t end) {
  const at::Tensor values = at::empty({(end - begin) * columns}, at::kFloat);
  reader.read({.name = name, .first = begin * columns, .count = values.numel()}, values);
  return values.view({end - begin, columns});
}

// The base's files, under the adapter's tokenizer and with a config that suits the merged weights.
Companions merged_companions(const ModelFiles& model, const ModelConfig& original,
                             const fs::path& adapter) {
  Companions companions = adapted_companions(model.folder, adapter);
  Json config = read_json_object(model.folder / "config.json");
  if (model.config.tied_head != original.tied_head) config["tie_word_embeddings"] = false;
  if (model.config.vocab_size != original.vocab_size) {
    config["vocab_size"] = model.config.vocab_size;
  }
  companions["config.json"] = config.dump(2);
  return companions;
}

}  // namespace

void export_merged(const fs::path& source, const AdapterSpec& spec, const fs::path& base,
                   const fs::path& folder, std::optional<DType> dtype, bool overwrite) {
  // `base` may be a folder of links to the real one.
  const fs::path weights = read_weight_headers(base).begin()->second.file;
  const fs::path linked = fs::is_symlink(weights) ? base / fs::read_symlink(weights) : weights;
  for (const fs::path& input : {source, base, linked.parent_path()}) {
    if (std::error_code absent; fs::equivalent(input, folder, absent)) {
      refuse("{}: is what the model is merged from; name another folder", folder.string());
    }
  }
  check_export_folder(folder, overwrite);
  const Adapter adapter(source);
  ModelFiles model = open_model_files(base);
  const ModelConfig original = model.config;
  untie_for_adapter(model, spec);
  const auto saved_as = [](const std::string& name) { return std::string(peft_prefix) + name; };
  const DecoderNames& names = original.names;
  // New tokens give the adapter another vocabulary than the base's.
  if (const auto table = find_table(adapter.shapes, names.embedding);
      table && find_table(adapter.shapes, model.config.head_name())) {
    model.config.vocab_size = adapter.shapes.at(*table).front();
  }
  ModelShape held = training_shape(model.config, spec);
  std::map<std::string, std::string> frozen_copies;
  for (const std::string& module : {names.embedding, names.head}) {
    const auto table = find_table(adapter.shapes, module);
    if (!table || adapter_saves(spec, module)) continue;
    frozen_copies[module + ".weight"] = *table;
    held.units.push_back({{*table, {{*table, {model.config.vocab_size, original.hidden_size}}}}});
  }
  const SliceReader trained = adapter.open(held);
  const SliceReader frozen(model.weights);

  std::vector<TypedTensor> tensors;
  for (const TensorShape& tensor : decoder_shape(model.config).tensors()) {
    tensors.push_back({tensor, dtype.value_or(*model.weights.at(tensor.name).dtype)});
  }
  ModelWriter writer(folder, tensors);
  ProgressBar bar("merge", static_cast<double>(tensors.size()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorShape& tensor = tensors[i].tensor;
    const int64_t rows = tensor.shape.front();
    const int64_t columns = element_count(tensor.shape) / rows;
    const std::string own_name =
        frozen_copies.contains(tensor.name) ? frozen_copies.at(tensor.name) : saved_as(tensor.name);
    const std::string scope = saved_as(module_of(tensor.name));
    const std::string down_name = scope + std::string(down_suffix);
    const at::Tensor down = tensor.shape.size() == 2 && adapter.shapes.contains(down_name)
                                ? read_rows(trained, down_name, columns, 0, spec.rank)
                                : at::Tensor();
    const int64_t step = divide_up(chunk_elements, columns);
    for (int64_t begin = 0; begin < rows; begin += step) {
      const int64_t end = std::min(begin + step, rows);
      const at::Tensor values = adapter.shapes.contains(own_name)
                                    ? read_rows(trained, own_name, columns, begin, end)
                                    : read_rows(frozen, tensor.name, columns, begin, end);
      if (down.defined()) {
        values.addmm_(read_rows(trained, scope + std::string(up_suffix), spec.rank, begin, end),
                      down, 1, spec.scale());
      }
      writer.append(values.view(-1));
    }
    bar.update(static_cast<double>(i + 1), tensor.name);
  }
  writer.publish(merged_companions(model, original, adapter.folder));
  bar.clear();
  notice("merged {} into the weights of {}", adapter.folder.string(), base.string());
}

}  // namespace xlaunch
