#include "runtime/text/tokenizer/classes.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "env/base/error.h"
#include "runtime/text/json_edit.h"
#include "runtime/text/json_value.h"

namespace xlaunch::tokenizer {
namespace {

using namespace json_edit;

constexpr const char* end_of_text = "<|endoftext|>";
constexpr const char* nfc = R"({"type": "NFC"})";
constexpr const char* qwen_words =
    R"json({"type": "Split", "pattern": {"Regex": "(?i:'s|'t|'re|'ve|'m|'ll|'d)|)json"
    R"json([^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|)json"
    R"json(\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}, "behavior": "Isolated", "invert": false})json";

Value make_parts(std::string_view normalizer, std::string_view pre_tokenizer, bool has_bytes,
                 Value unknown = Value::none()) {
  const std::string text = fmt::format(
      R"({{"normalizer": {0}, "pre_tokenizer": {1}, "model": {{"dropout": null, "fuse_unk": {2},
           "byte_fallback": {2}, "ignore_merges": false}}}})",
      normalizer, pre_tokenizer, has_bytes);
  const Value parts = parse_json_value(text, "a tokenizer's class");
  return with_member(parts, "model",
                     with_member(member(parts, "model"), "unk_token", std::move(unknown)));
}

std::string byte_level(const Value& config, bool splits_words) {
  return fmt::format(
      R"({{"type": "ByteLevel", "add_prefix_space": {}, "trim_offsets": true, "use_regex": {}}})",
      flag_in(config, "add_prefix_space"), splits_words);
}

TokenizerClass llama_class(const std::string& name, const Value& config) {
  const bool is_for_code = name == "CodeLlamaTokenizer";
  const char* scheme = !is_for_code && flag_in(config, "legacy") ? "always" : "first";
  const std::string spaces = fmt::format(
      R"({{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": false}})",
      flag_in(config, "add_prefix_space", true) ? scheme : "never");
  return {name,
          make_parts("null", spaces, true, is_for_code ? Value::string("<unk>") : Value::none()),
          {{"unk_token", "<unk>"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}}};
}

TokenizerClass byte_level_class(const std::string& name, const Value& config) {
  TokenizerClass chosen{name, {}, {{"unk_token", end_of_text}, {"eos_token", end_of_text}}};
  if (name == "Qwen2Tokenizer") {
    chosen.parts = make_parts(nfc,
                              fmt::format(R"({{"type": "Sequence", "pretokenizers": [{}, {}]}})",
                                          qwen_words, byte_level(config, false)),
                              false);
    chosen.default_tokens["pad_token"] = end_of_text;
    return chosen;
  }
  chosen.default_tokens["bos_token"] = end_of_text;
  const bool is_neox = name == "GPTNeoXTokenizer";
  chosen.parts = make_parts(is_neox ? nfc : "null", byte_level(config, true), false);
  if (is_neox) {
    chosen.parts = with_member(chosen.parts, "post_processor", Value::none());
    chosen.default_tokens["pad_token"] = "<|padding|>";
  }
  return chosen;
}

bool is_byte_level(const Value& tokenizer) {
  return std::ranges::any_of(std::array{"pre_tokenizer", "decoder"}, [&](const char* name) {
    const Value& part = member(tokenizer, name);
    return !part.is_missing() && text_of(part).find(R"("ByteLevel")") != std::string::npos;
  });
}

bool has_own_code(const Value& config) {
  const Value& classes = member(config, "auto_map");
  return classes.is(Value::Type::list) || !member(classes, "AutoTokenizer").is_missing();
}

std::string name_for(const Value& config, const Value& model_config) {
  const std::string type = string_in(model_config, "model_type");
  const bool is_stated =
      !(string_in(config, "tokenizer_class") + string_in(model_config, "tokenizer_class")).empty();
  if (is_stated && has_own_code(config)) return stated_class(config, model_config);
  // For these two, the model's type overrules what the tokenizer says.
  if (type == "mistral") return "";
  if (type == "qwen2") return "Qwen2Tokenizer";
  if (is_stated) return stated_class(config, model_config);
  if (type == "qwen3") return "Qwen2Tokenizer";
  return type == "gpt2" ? "GPT2Tokenizer" : "";
}

}  // namespace

std::string stated_class(const Value& config, const Value& model_config) {
  std::string name = string_in(config, "tokenizer_class");
  if (name.empty()) name = string_in(model_config, "tokenizer_class");
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  const bool runs_file =
      name == "PreTrainedTokenizer" || name == "TokenizersBackend" || name == "BloomTokenizer";
  return runs_file ? "" : name;
}

TokenizerClass choose_class(const Value& tokenizer, const Value& config,
                            const Value& model_config) {
  const std::string name = name_for(config, model_config);
  if (!is_byte_level(tokenizer)) {
    if (name == "LlamaTokenizer" || name == "CodeLlamaTokenizer") return llama_class(name, config);
    if (string_in(model_config, "model_type") == "qwen2" && !has_own_code(config)) {
      refuse(
          "is not byte-level, yet transformers reads the tokenizer of every qwen2 model as such; "
          "use the tokenizer that belongs to the model");
    }
  } else if (name == "GPT2Tokenizer" || name == "GPTNeoXTokenizer" || name == "Qwen2Tokenizer") {
    return byte_level_class(name, config);
  }
  return {.parts = Value::dict({})};
}

}  // namespace xlaunch::tokenizer
