#include "apps/prepare/model_changes.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/prepare/derived_model.h"
#include "env/error.h"
#include "env/file.h"
#include "env/json.h"
#include "runtime/spec/adapter_base.h"
#include "runtime/spec/adapter_files.h"
#include "runtime/spec/adapter_shape.h"

namespace xlaunch {
namespace {

std::map<std::string, Shape> adapter_shapes(const fs::path& adapter) {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, stored] : read_adapter_header(adapter)) shapes[name] = stored.shape;
  return shapes;
}

Extension changes_by_adapter(const fs::path& base, int64_t vocab_size, const fs::path& adapter) {
  Extension changes{adapted_companions(base, adapter), vocab_size};
  for (const auto& [name, content] : read_companions(base)) {
    // One that the adapter drops is left empty.
    if (changes.files[name] == content) changes.files.erase(name);
  }
  const auto shapes = adapter_shapes(adapter);
  if (const auto head = find_table(shapes, DecoderNames().head)) {
    changes.vocab_size = shapes.at(*head).front();
  }
  if (changes.vocab_size != vocab_size) {
    changes.files["config.json"] = resized_config(base, changes.vocab_size);
  }
  return changes;
}

// The result would lack them. The copy of a targeted head is only the base's, unless resized.
void refuse_frozen_tables(const ModelConfig& config, const AdapterSpec& adapter) {
  const auto shapes = adapter_shapes(adapter.path);
  for (const std::string& module : {config.names.embedding, config.names.head}) {
    const auto name = find_table(shapes, module);
    if (!name || adapter_saves(adapter, module)) continue;
    if (name->ends_with(".base_layer.weight") && shapes.at(*name).front() == config.vocab_size) {
      continue;
    }
    refuse("{}: holds a frozen {} of its own; run `xlaunch export --merge`, and train the result",
           adapter.path, module);
  }
}

bool have_same_values(const StoredTensor& one, const StoredTensor& other) {
  if (one.dtype != other.dtype || one.shape != other.shape) return false;
  if (one.file == other.file && one.offset == other.offset) return true;
  constexpr int64_t chunk_elements = 1 << 18;
  const auto read = [](const StoredTensor& stored, int64_t first, int64_t count) {
    std::string bytes(count * element_bytes(*stored.dtype), '\0');
    read_stored_elements(stored, first, count, bytes.data());
    return bytes;
  };
  const int64_t total = element_count(one.shape);
  for (int64_t first = 0; first < total; first += chunk_elements) {
    const int64_t count = std::min(chunk_elements, total - first);
    if (read(one, first, count) != read(other, first, count)) return false;
  }
  return true;
}

// As PEFT's merge leaves a tied model whose head was trained.
bool has_own_head(const ModelFiles& model) {
  if (!model.config.tied_head) return false;
  const DecoderNames& names = model.config.names;
  const StoredTensors stored = read_weight_headers(model.folder);
  const auto head = stored.find(names.head + ".weight");
  return head != stored.end() &&
         !have_same_values(head->second, model.weights.at(names.embedding + ".weight"));
}

}  // namespace

Extension changes_to_model(const fs::path& folder, int64_t vocab_size, const JobSpec& job) {
  Extension earlier = job.adapter.path.empty()
                          ? Extension{.vocab_size = vocab_size}
                          : changes_by_adapter(folder, vocab_size, job.adapter.path);
  const std::vector<std::string> tokens = special_tokens_of(job.model);
  if (tokens.empty()) return earlier;
  Extension changes =
      extend_vocabulary(derive_folder(folder, earlier.files), earlier.vocab_size, tokens);
  changes.files.merge(earlier.files);
  return changes;
}

void check_adapter(ModelConfig config, int64_t vocab_size, const JobSpec& job) {
  const AdapterSpec& adapter = job.adapter;
  if (!adapter.is_used) return;
  if (!adapter.path.empty()) refuse_frozen_tables(config, adapter);

  const DecoderNames& names = config.names;
  const bool has_tokens =
      !job.model.special_tokens.empty() || !job.model.special_tokens_path.empty();
  if (has_tokens &&
      !(adapter_saves(adapter, names.embedding) && adapter_saves(adapter, names.head))) {
    const std::string remedy =
        fmt::format("add --lora_modules_to_save {} {}",
                    names.embedding.substr(names.embedding.rfind('.') + 1), names.head);
    // An adapter that lacked the new rows could neither learn them nor carry them to its base.
    if (vocab_size > config.vocab_size) {
      refuse("the new special tokens grow the embeddings, which the adapter leaves frozen; {}",
             remedy);
    }
    notice("the special tokens keep the embeddings that the base has for them; to learn those, {}",
           remedy);
  }
  config.vocab_size = vocab_size;
  if (!adapter.path.empty()) open_adapter_weights(adapter.path, training_shape(config, adapter));
}

std::string untied_config(std::string_view config) {
  Json json = parse_json(config, "config.json");
  json["tie_word_embeddings"] = false;
  return json.dump(2);
}

fs::path check_weights(const fs::path& folder, const std::string& model_name) {
  const ModelFiles model = open_model_files(folder);
  if (!model.unused.empty()) {
    notice(
        "{}: the config has no use for {} of the stored tensors, such as {:?}; the result will "
        "lack them",
        model_name, model.unused.size(), model.unused.front());
  }
  if (!has_own_head(model)) return folder;
  notice(
      "{}: the config ties {} to the embedding, but it is stored with other values; as in "
      "transformers, the two are not tied",
      model_name, model.config.names.head);
  const std::string config = read_json_object(folder / "config.json").dump();
  return derive_folder(folder, {{"config.json", untied_config(config)}});
}

}  // namespace xlaunch
