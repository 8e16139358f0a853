#include "runtime/job/settings/generation_spec.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "runtime/job/settings/table/settings_table.h"

namespace xlaunch {
namespace {

// Linux passes on no variable of 128 KiB or more.
constexpr size_t most_option_bytes = size_t{120} << 10;

Field utterance(std::optional<std::string>& target) {
  return {Field::Kind::text, "TEXT", "some text", [&target](std::string_view text) {
            target = text;
            return true;
          }};
}

Field real_described(double& target, field::Range range, const char* expected) {
  Field number = field::real(target, range);
  number.expected = expected;
  return number;
}

}  // namespace

std::vector<SettingRow> generation_rows(GenerationSpec& spec) {
  SamplingSpec& sampling = spec.sampling;
  const auto share = [](double& target) {
    return real_described(target, {0, 1 + std::numeric_limits<double>::epsilon()},
                          "a number from 0 to 1");
  };
  Field json = field::boolean(spec.prints_json);
  json.kind = Field::Kind::toggle;
  return {
      {{"prompt"},
       utterance(spec.prompt),
       "",
       "A user's message or, for a model without a chat template, text to go on from"},
      {{"system"}, utterance(spec.system), "", "The system's message before a prompt or a chat"},
      {{"max_new_tokens"},
       field::integer(sampling.max_tokens, 1, longest_example),
       "512",
       "The most tokens of a completion"},
      {{"temperature"},
       field::real(sampling.temperature),
       "",
       "What divides the logits; 0 takes the likeliest token. By default 0, or 1 beside "
       "--top_p, --top_k, --min_p or --seed"},
      {{"top_p"},
       share(sampling.top_p),
       "1",
       "Sample among the likeliest tokens that together have this probability"},
      {{"top_k"}, field::integer(sampling.top_k, 0), "0", "Sample among so many tokens; 0 for all"},
      {{"min_p"},
       share(sampling.min_p),
       "0",
       "Leave out tokens with less than this share of the likeliest one's probability"},
      {{"repetition_penalty"},
       real_described(sampling.repetition_penalty, {std::numeric_limits<double>::min()},
                      "a number above 0"),
       "1",
       "Above 1, tokens that came before are less likely"},
      {{"json"}, json, "", "Print a line with completion and completion_ids for each prompt"}};
}

GenerationSpec GenerationSpec::read(const Settings& options) {
  GenerationSpec spec{.given = options};
  for (const auto& [name, setting] : options) {
    if (find_invalid_utf8(setting.value)) {
      refuse("{}: the value is not UTF-8; convert or retype it", setting.source);
    }
  }
  for (const SettingRow& row : generation_rows(spec)) {
    if (const Setting* setting = find_setting(options, row.name())) {
      store_setting(row, *setting);
    } else if (!row.fallback.empty()) {
      row.field.store(row.fallback);
    }
  }
  const auto is_given = [&](const char* name) { return options.contains(name); };
  if (!is_given("temperature") &&
      std::ranges::none_of(std::array{"top_p", "top_k", "min_p", "seed"}, is_given)) {
    spec.sampling.temperature = 0;
  }
  if (const size_t bytes = spec.serialize().size(); bytes > most_option_bytes) {
    refuse("the options take {}, and a worker can be given {}; put the prompt into a --data_path",
           format_bytes(bytes), format_bytes(most_option_bytes));
  }
  return spec;
}

GenerationSpec GenerationSpec::from_environment() {
  const auto text = get_variable(generation_variable);
  if (!text) refuse("{} is not set; run `xlaunch generate` instead", generation_variable);
  Settings options;
  const Json json = parse_json(*text, generation_variable);
  for (const auto& [name, value] : json.items()) options[name] = {value.at(0), value.at(1)};
  return read(options);
}

std::string GenerationSpec::serialize() const {
  Json json = Json::object();
  for (const auto& [name, option] : given) json[name] = Json::array({option.value, option.source});
  return json.dump();
}

}  // namespace xlaunch
