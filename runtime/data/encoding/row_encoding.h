#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/data/chat/columns.h"
#include "runtime/data/chat/tokenizer_files.h"
#include "runtime/data/encoding/encode_files.h"
#include "runtime/data/examples/examples.h"
#include "runtime/job/settings/data_spec.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/text/value.h"

namespace xlaunch {

class Reshaper;

// A column of whole numbers below `limit`, unless the row lacks it.
std::optional<std::vector<int32_t>> read_numbers(const Value& row, std::string_view name,
                                                 int64_t limit);

// The example in a row that holds `input_ids`. Positions that its attention_mask marks as padding
// are left out, and its labels, completion_mask and assistant_masks say what is learnt.
Example read_token_row(const Value& row, int64_t vocab_size, const DataSpec& spec);

// All that turns a job's rows into examples. The tokenizer and the chat template are loaded when a
// row first needs them, since rows of ids need neither.
class RowEncoding {
 public:
  // `fixed_stops`, if any, are the only tokens at which the result can be made to stop: an adapter
  // is served with its base's generation config.
  RowEncoding(std::filesystem::path model_folder, int64_t vocab_size, DataSpec spec,
              std::vector<int32_t> fixed_stops = {});
  RowEncoding(const EncodingBasis& basis, DataSpec spec);

  const DataSpec& spec() const { return spec_; }
  // For a model that has no more positions than these: a prompt must leave one of them free.
  void limit_positions(int64_t positions) { positions_ = positions; }

  // For one thread. It must not outlive this object, nor `reshape`.
  EncodeRow make_encoder(const Reshaper& reshape);
  // Adds everything that the examples depend on, apart from the rows.
  void add_to(Digest& key) const;

 private:
  class Encoder;
  class Prompter;

  EncodeRow make_plain_encoder();
  const TokenizerFiles& files();
  const ChatFormat& chat_format();

  std::filesystem::path folder_;
  int64_t vocab_size_;
  DataSpec spec_;
  std::vector<int32_t> fixed_stops_;
  std::optional<int64_t> positions_;
  ColumnTemplates column_templates_;
  std::recursive_mutex loading_;
  std::unique_ptr<TokenizerFiles> files_;
  std::unique_ptr<ChatFormat> chat_format_;
};

}  // namespace xlaunch
