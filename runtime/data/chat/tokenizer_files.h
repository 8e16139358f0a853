#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/data/chat/chat_format.h"
#include "runtime/job/model/chat_templates.h"
#include "runtime/text/tokenizer/decoder.h"
#include "runtime/text/tokenizer/served.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace xlaunch {

// What a model's folder says about text: its tokenizer, special tokens and chat template.
class TokenizerFiles {
 public:
  // `chat_template` is that setting, which may replace the folder's templates.
  TokenizerFiles(const std::filesystem::path& folder, const std::string& chat_template);

  // Every file of the folder that the constructor may read.
  static std::vector<std::string> names();

  const tokenizer::Tokenizer& tokenizer() const { return tokenizer_; }
  // Refuses a tokenizer whose decoder is not implemented. It must not outlive this object.
  tokenizer::Decoder make_decoder() const;
  // The files that it was built from.
  const tokenizer::Served& served() const { return served_; }
  // Each refuses a model that has none.
  int32_t end_id() const;
  std::unique_ptr<ChatFormat> make_chat_format(const std::vector<int32_t>& fixed_stops = {}) const;
  // Refuses an id for which a model of `vocab_size` tokens has no row.
  void require_in_vocabulary(const std::vector<int32_t>& ids, int64_t vocab_size) const;

  bool has_chat_template() const { return !usual_template_.source.empty(); }
  // Either may have no source.
  const ChatTemplateChoice& usual_template() const { return usual_template_; }
  const ChatTemplateChoice& tool_template() const { return tool_template_; }

 private:
  void read_special_tokens(const Value& config);
  void read_token_ids(const Value& config);
  ChatTemplateChoice read_chat_template(const char* file, std::string_view name,
                                        const Value& config) const;

  std::filesystem::path folder_;
  tokenizer::Served served_;
  tokenizer::Tokenizer tokenizer_;
  std::map<std::string, std::string> special_tokens_;
  std::vector<std::string> end_tokens_;
  ChatTemplateChoice usual_template_;
  ChatTemplateChoice tool_template_;
};

// The tokens with which the chat template ends the assistant's last turn: that of an answer, and
// then that of a tool call if it is another. Empty without a template, or if it writes none.
std::vector<int32_t> turn_ends(const TokenizerFiles& files);

}  // namespace xlaunch
