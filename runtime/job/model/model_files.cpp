#include "runtime/job/model/model_files.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "env/base/error.h"
#include "env/base/file.h"
#include "runtime/job/model/chat_templates.h"
#include "runtime/job/model/model_shape.h"

namespace xlaunch {

const std::vector<std::string>& companion_files() {
  static const std::vector<std::string> names{"config.json",
                                              "generation_config.json",
                                              "tokenizer.json",
                                              "tokenizer_config.json",
                                              "special_tokens_map.json",
                                              "added_tokens.json",
                                              "chat_template.jinja",
                                              "tokenizer.model",
                                              "vocab.json",
                                              "merges.txt"};
  return names;
}

std::vector<std::string> named_template_files(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder / named_templates_folder, absent)) {
    if (entry.path().extension() != ".jinja") continue;
    names.push_back(fs::path(named_templates_folder) / entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

Companions read_companions(const fs::path& folder) {
  Companions companions;
  for (const std::string& name : named_template_files(folder)) {
    companions[name] = read_file(folder / name, chat_template_limit_bytes);
  }
  for (const std::string& name : companion_files()) {
    if (fs::exists(folder / name)) companions[name] = read_file(folder / name, size_t{1} << 30);
  }
  return companions;
}

namespace {

// Gives the stored tensors the names that the model's shape has for them.
void restore_names(StoredTensors& stored, const ModelConfig& config) {
  const DecoderNames& names = config.names;
  const std::string head = names.head + ".weight";
  const auto has_prefix = [&](const auto& entry) { return entry.first.starts_with(names.prefix); };
  if (std::ranges::none_of(stored, has_prefix)) {
    for (auto& [name, tensor] : std::exchange(stored, {})) {
      stored.emplace(name == head ? name : names.prefix + name, std::move(tensor));
    }
  }
  // Either name of a tied pair may be the one that was saved.
  if (auto tied = config.tied_head ? stored.extract(head) : StoredTensors::node_type()) {
    stored.emplace(names.embedding + ".weight", tied.mapped());
  }
}

// Old files hold the rotary frequencies and the causal mask.
bool follows_from_config(const std::string& name) {
  return name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

}  // namespace

void transpose(StoredTensor& matrix) {
  if (matrix.shape.size() != 2) return;
  if (matrix.strides.empty()) matrix.strides = {matrix.shape[1], 1};
  std::ranges::reverse(matrix.shape);
  std::ranges::reverse(matrix.strides);
}

ModelFiles open_model_files(const fs::path& folder) {
  ModelFiles model{folder, read_model_config(folder / "config.json")};
  StoredTensors stored = read_weight_headers(folder);
  restore_names(stored, model.config);

  const char* remedy = "use the config.json that belongs to these weights";
  for (const TensorShape& wanted : decoder_shape(model.config).tensors()) {
    auto found = stored.extract(wanted.name);
    if (!found) refuse("{}: the weights lack {}; {}", folder.string(), wanted.name, remedy);
    StoredTensor& tensor = found.mapped();
    const Shape shape = wanted.transposed ? Shape{wanted.shape[1], wanted.shape[0]} : wanted.shape;
    if (tensor.shape != shape) {
      refuse("{}: {} has shape {} where the config gives {}; {}", tensor.file.string(), wanted.name,
             tensor.shape, shape, remedy);
    }
    if (!tensor.dtype) {
      refuse("{}: {} is {:?}; use weights in F32, BF16 or F16", tensor.file.string(), wanted.name,
             tensor.dtype_name);
    }
    if (wanted.transposed) transpose(tensor);
    model.weights.insert(std::move(found));
  }
  for (const auto& [name, tensor] : stored) {
    if (!follows_from_config(name)) model.unused.push_back(name);
  }
  return model;
}

}  // namespace xlaunch
