#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/data/chat_format.h"
#include "runtime/data/tokenizer/served.h"
#include "runtime/data/tokenizer/tokenizer.h"

namespace xlaunch {

inline constexpr const char* chat_template_file = "chat_template.jinja";

// What a model's folder says about text: its tokenizer, special tokens and chat template.
class TokenizerFiles {
 public:
  // `chat_template`, unless empty, is a file that replaces the folder's template.
  TokenizerFiles(const std::filesystem::path& folder, const std::filesystem::path& chat_template);

  // Every file of the folder that the constructor may read.
  static std::vector<std::string> names();

  const tokenizer::Tokenizer& tokenizer() const { return tokenizer_; }
  // The files that it was built from.
  const tokenizer::Served& served() const { return served_; }
  // Each refuses a model that has none.
  int32_t end_id() const;
  ChatFormat make_chat_format() const;

  bool has_chat_template() const { return !template_source_.empty(); }

 private:
  Value read_optional(const char* name) const;
  void read_special_tokens(const Value& config);
  void read_token_ids(const Value& config);
  void read_chat_template(const std::filesystem::path& file, const Value& config);

  std::filesystem::path folder_;
  tokenizer::Served served_;
  tokenizer::Tokenizer tokenizer_;
  std::map<std::string, std::string> special_tokens_;
  std::vector<std::string> end_tokens_;
  std::string template_source_;
  std::string template_name_;
};

}  // namespace xlaunch
