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

Inputs Inputs::parse(std::string_view text) {
  const Json json = parse_json(text, "the prepare step's result");
  const auto string = [&](const char* key) { return json.at(key).get<std::string>(); };
  const Json& cut = json.at("cut");
  return {string("model_name"),
          string("data_name"),
          string("model_folder"),
          string("train_examples"),
          string("eval_examples"),
          json.at("built_in_model"),
          {json.at("examples"), json.at("tokens"), json.at("longest")},
          {cut.at("examples"), cut.at("tokens"), cut.at("targets"), cut.at("answers")},
          string("train_fingerprint"),
          string("eval_fingerprint"),
          json.at("eval_longest"),
          json.at("held_out_overlap"),
          string("model_commit"),
          json.at("trained_tokens")};
}

std::string Inputs::serialize() const {
  return Json{{"model_name", model_name},
              {"data_name", data_name},
              {"model_folder", model_folder.string()},
              {"train_examples", train_examples.string()},
              {"eval_examples", eval_examples.string()},
              {"built_in_model", built_in_model},
              {"examples", train_size.examples},
              {"tokens", train_size.tokens},
              {"longest", train_size.longest},
              {"cut",
               {{"examples", train_cut.examples},
                {"tokens", train_cut.tokens},
                {"targets", train_cut.targets},
                {"answers", train_cut.answers}}},
              {"train_fingerprint", train_fingerprint},
              {"eval_fingerprint", eval_fingerprint},
              {"eval_longest", eval_longest},
              {"held_out_overlap", held_out_overlap},
              {"model_commit", model_commit},
              {"trained_tokens", trained_tokens}}
      .dump();
}

}  // namespace xlaunch
