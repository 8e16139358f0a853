#include "runtime/script/module_outline.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "env/base/error.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace {

OutlinedTensor parse_tensor(const Json& json) {
  OutlinedTensor tensor{.name = json.at("name"),
                        .shape = json.at("shape"),
                        .bytes = json.at("bytes"),
                        .dtype = dtype_named(json.at("dtype").get<std::string>()),
                        .is_trained = json.at("trained"),
                        .is_buffer = json.at("buffer")};
  if (!json.at("block").is_null()) tensor.block = json.at("block");
  if (tensor.is_trained && !tensor.dtype) {
    refuse("{} is trained in {}, and the engine trains in fp32, bf16 or fp16; convert or freeze it",
           tensor.name, json.at("dtype").get<std::string>());
  }
  return tensor;
}

// Empty if the native model has just the module's parameters.
std::string compare_tensors(const ModelConfig& native, const std::vector<OutlinedTensor>& tensors) {
  std::map<std::string, Shape> wanted;
  for (TensorShape& tensor : decoder_shape(native).tensors()) {
    if (tensor.transposed) std::swap(tensor.shape.back(), tensor.shape.end()[-2]);
    wanted[tensor.name] = tensor.shape;
  }
  for (const OutlinedTensor& tensor : tensors) {
    const auto found = wanted.extract(tensor.name);
    if (!found && tensor.is_buffer) continue;
    if (!found || element_count(found.mapped()) != element_count(tensor.shape) ||
        (tensor.shape.size() > 1 && found.mapped() != tensor.shape)) {
      return fmt::format("its config does not describe {}", tensor.name);
    }
    if (tensor.is_buffer) continue;
    if (!tensor.is_trained) return fmt::format("{} is frozen", tensor.name);
    if (tensor.dtype != tensors.front().dtype) return "its parameters are of several types";
  }
  return wanted.empty() ? "" : fmt::format("it lacks {}", wanted.begin()->first);
}

void look_for_native(ModuleOutline& outline, const Json& config) try {
  ModelConfig native = read_model_config(config, "its config");
  outline.why_not_native = compare_tensors(native, outline.tensors);
  if (outline.why_not_native.empty()) outline.native = std::move(native);
} catch (const Refusal& refusal) {
  const std::string_view text = refusal.what();
  outline.why_not_native = text.find("model_type") == std::string_view::npos
                               ? std::string(text.substr(0, text.find(';')))
                               : fmt::format("xlaunch has no blocks for the {} family",
                                             config.value("model_type", "unnamed"));
}

}  // namespace

ModuleOutline ModuleOutline::parse(const Json& json) {
  ModuleOutline outline{.name = json.at("name"),
                        .blocks = json.at("blocks"),
                        .why_not_native = json.at("why_not_native"),
                        .autocast = dtype_named(json.at("autocast").get<std::string>()),
                        .tokens = json.at("tokens"),
                        .recomputes = json.at("recomputes"),
                        .accumulates = json.at("accumulates")};
  for (const Json& tensor : json.at("tensors")) outline.tensors.push_back(parse_tensor(tensor));
  if (outline.why_not_native.empty()) look_for_native(outline, json.at("config"));
  return outline;
}

ModelShape ModuleOutline::shape() const {
  ModelShape model;
  model.stages.resize(blocks + 2);
  model.frozen_stages.resize(blocks + 2);
  // By the stage, and the type if it is trained.
  std::map<std::pair<int64_t, std::optional<DType>>, size_t> unit_of;
  for (const OutlinedTensor& tensor : tensors) {
    if (tensor.is_buffer) continue;
    auto& units = tensor.is_trained ? model.units : model.frozen_units;
    auto& stages = tensor.is_trained ? model.stages : model.frozen_stages;
    const int64_t stage = tensor.block.value_or(-1) + 1;
    const auto dtype = tensor.is_trained ? tensor.dtype : std::nullopt;
    const auto [unit, is_new] = unit_of.emplace(std::pair(stage, dtype), units.size());
    if (is_new) {
      units.emplace_back();
      stages[stage].push_back(unit->second);
      if (stage == 0) stages.back().push_back(unit->second);
    }
    const int64_t count = divide_up(tensor.bytes, element_bytes(dtype.value_or(DType::fp32)));
    units[unit->second].push_back(
        {.name = tensor.name, .tensors = {{tensor.name, {count}}}, .dtype = dtype});
  }
  return model;
}

int64_t ModuleOutline::token_bytes() const {
  // A transformer keeps about so many numbers for each input and output of its matrices.
  constexpr double kept_for_each_end = 1.3;
  // The logits, their softmax and their gradient, in fp32.
  constexpr int64_t bytes_for_each_word = 12;
  int64_t ends = 0;
  int64_t narrowest = 0;
  int64_t words = 0;
  DType dtype = DType::fp32;
  for (const OutlinedTensor& tensor : tensors) {
    if (tensor.is_buffer || tensor.shape.size() < 2) continue;
    const auto [few, many] = std::minmax(tensor.shape.end()[-2], tensor.shape.back());
    if (tensor.block) ends += few + many;
    if (tensor.block || many <= words) continue;
    words = many;
    narrowest = few;
    dtype = tensor.dtype.value_or(dtype);
  }
  auto kept = static_cast<int64_t>(kept_for_each_end * static_cast<double>(ends));
  if (recomputes && blocks > 0) kept = kept / blocks + blocks * narrowest;
  return kept * element_bytes(autocast.value_or(dtype)) + words * bytes_for_each_word;
}

}  // namespace xlaunch
