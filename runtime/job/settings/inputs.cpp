#include "runtime/job/settings/inputs.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "env/base/json.h"
#include "env/base/words.h"

namespace xlaunch {

std::string describe(const Cut& cut) {
  return fmt::format("{} cut to max_length, losing {}, {} of them from {}",
                     count_text(cut.examples, "example"), count_text(cut.tokens, "token"),
                     fmt::group_digits(cut.targets), count_text(cut.answers, "answer"));
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSize, examples, tokens, longest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cut, examples, tokens, targets, answers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EncodingBasis, folder, vocab_size, fixed_stops, positions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HeldOutPart, label, examples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inputs, model_name, data_name, model_folder, train_examples,
                                   eval_examples, built_in_model, train_size, pair_size, train_cut,
                                   train_fingerprint, eval_fingerprint, eval_longest, eval_parts,
                                   encoding, stream_identity, held_out_overlap, model_commit,
                                   trained_tokens, has_prompts, stop_tokens, teacher_folder,
                                   reward_folders)

Inputs Inputs::parse(std::string_view text) {
  return nlohmann::json(parse_json(text, "the prepare step's result")).get<Inputs>();
}

std::string Inputs::serialize() const {
  return nlohmann::json(*this).dump();
}

}  // namespace xlaunch
