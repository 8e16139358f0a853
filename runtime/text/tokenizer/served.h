#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>

#include "runtime/text/value.h"

namespace xlaunch::tokenizer {

// The keys of tokenizer_config.json that name a special token, in the order of transformers.
inline constexpr std::array token_roles{"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};

// A folder's tokenizer as transformers' AutoTokenizer builds it from up to five files, written out
// as two that leave nothing to choose. With these in a folder, transformers 4 and 5 and the
// tokenizers library all give the same ids, with or without a config.json beside them.
struct Served {
  // Refuses a file that is not JSON, and a token without a usable id or text.
  explicit Served(const std::filesystem::path& folder);

  // Those of the two that say something else than the folder's own: their text, by name.
  std::map<std::string, std::string> changed_files() const;

  Value tokenizer;  // tokenizer.json
  Value config;     // tokenizer_config.json, with every role that has a token
  bool is_tokenizer_changed = false;
  bool is_config_changed = false;
};

}  // namespace xlaunch::tokenizer
