#include "runtime/job/model/packing.h"

#include <algorithm>
#include <regex>
#include <vector>

#include "env/base/error.h"
#include "runtime/job/settings/table/adapter_settings.h"

namespace xlaunch {

namespace {

// Of rows or columns: more than any matrix has.
constexpr int64_t whole_matrix = 1 << 30;
constexpr int64_t mxfp4_block_columns = 32;

// The modules that a config leaves unquantised. As in transformers, an entry is the end of a
// module's name, or a regular expression for the module or for one that holds it.
class SkippedModules {
 public:
  SkippedModules(const ConfigSection& section, const char* key) : entries_(section.words(key)) {
    for (const std::string& entry : entries_) {
      if (entry.find_first_of("*+?[]()|\\^${}") == std::string::npos) continue;
      try {
        patterns_.emplace_back(fmt::format(R"((?:{})(\..*)?)", entry));
      } catch (const std::regex_error&) {
        section.reject(key, fmt::format("{:?} is no regular expression", entry.substr(0, 80)));
      }
    }
  }

  bool include(const std::string& module) const {
    const auto names_it = [&](const std::string& entry) {
      return module.ends_with(entry) ||
             (module.starts_with(entry) && (entry.ends_with('.') || module[entry.size()] == '.'));
    };
    return std::ranges::any_of(entries_, names_it) ||
           std::ranges::any_of(patterns_, [&](const auto& each) { return each.matches(module); });
  }

 private:
  std::vector<std::string> entries_;
  std::vector<ModulePattern> patterns_;
};

RowFormat read_bitsandbytes(const ConfigSection& section) {
  if (section.flag("load_in_4bit") == section.flag("load_in_8bit")) {
    section.reject("load_in_4bit", "either it or load_in_8bit must be true");
  }
  if (section.flag("load_in_8bit")) return {Quantization::int8};
  const std::string type = section.word("bnb_4bit_quant_type", "fp4");
  if (type != "nf4" && type != "fp4") section.reject("bnb_4bit_quant_type", "use nf4 or fp4");
  return {type == "nf4" ? Quantization::nf4 : Quantization::fp4,
          section.flag("bnb_4bit_use_double_quant")};
}

Packing read_fp8(const ConfigSection& section) {
  for (const auto& [key, usual] : {std::pair{"fmt", "e4m3"}, {"expert_dtype", "fp8"}}) {
    if (section.word(key, usual) == usual) continue;
    section.reject(key, fmt::format("only {} is implemented, so use other weights", usual));
  }
  const char* key = "weight_block_size";
  std::vector<int64_t> block(2, section.is_null(key) ? whole_matrix : 128);
  if (section.has(key)) block = section.indices(key);
  const auto is_fit = [](int64_t size) { return size >= 1 && size <= whole_matrix; };
  if (block.size() != 2 || !std::ranges::all_of(block, is_fit)) {
    section.reject(key, "it must be two whole numbers above 0, or null");
  }
  return {{.kind = Quantization::fp8, .block_columns = block[1]}, block[0]};
}

// Lists that transformers 4 wrote have the names of its modules.
std::string nested_spelling(const ModelConfig& model, const std::string& module) {
  if (!model.has_towers) return module;
  return "language_model.model." + module.substr(model.names.prefix.size());
}

}  // namespace

Packing read_packing(const ConfigSection& config, const ModelConfig& model) {
  if (!config.has("quantization_config")) return {};
  const ConfigSection section = config.section("quantization_config");
  const bool has_bits = section.flag("load_in_4bit") || section.flag("load_in_8bit");
  const std::string method = section.word("quant_method", has_bits ? "bitsandbytes" : "");
  Packing packing;
  bool packs_experts = true;
  if (method == "bitsandbytes") {
    packing.format = read_bitsandbytes(section);
    // Since version 5 the experts are no linear modules, which are all that bitsandbytes takes.
    packs_experts = config.word("transformers_version", "").starts_with("4.");
  } else if (method == "fp8") {
    packing = read_fp8(section);
  } else if (method == "mxfp4") {
    packing.format = {.kind = Quantization::mxfp4, .block_columns = mxfp4_block_columns};
  } else {
    section.reject("quant_method",
                   "the methods implemented are bitsandbytes, fp8 and mxfp4, so use such weights "
                   "or the unquantised ones");
  }

  const SkippedModules skipped(section, section.spelling({"llm_int8_skip_modules", "ignored_layers",
                                                          "modules_to_not_convert"}));
  for (const BlockShape& block : model.blocks) {
    for (const ParameterShape& parameter : block.parameters) {
      const bool is_taken = parameter.role == Role::experts
                                ? packs_experts
                                : parameter.role == Role::projection && method != "mxfp4";
      if (!is_taken) continue;
      for (const TensorShape& tensor : parameter.tensors) {
        const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
        if (skipped.include(module) || skipped.include(nested_spelling(model, module))) continue;
        packing.tensors.insert(tensor.name);
      }
    }
  }
  return packing;
}

std::string describe_format(const RowFormat& format) {
  const Quantization kind = format.kind;
  const char* name = kind == Quantization::nf4    ? "nf4"
                     : kind == Quantization::fp4  ? "fp4"
                     : kind == Quantization::int8 ? "int8"
                     : kind == Quantization::fp8  ? "fp8"
                                                  : "mxfp4";
  return fmt::format("{}{}", name, format.is_nested ? " with double quantisation" : "");
}

}  // namespace xlaunch
