#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "runtime/job/model/model_files.h"

// What an adapter's folder changes in its base: the tokenizer, and with it the vocabulary.
namespace xlaunch {

// The base's files with the adapter's tokenizer and generation config, where it has them.
Companions adapted_companions(const std::filesystem::path& base,
                              const std::filesystem::path& adapter);

// Which of an adapter's tensors is the whole embedding or head called `module`, if any is. PEFT
// stores a frozen one too, if it was resized or is a target.
std::optional<std::string> find_table(const std::map<std::string, Shape>& adapter,
                                      const std::string& module);

}  // namespace xlaunch
