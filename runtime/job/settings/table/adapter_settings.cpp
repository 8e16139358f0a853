#include "runtime/job/settings/table/adapter_settings.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <regex>
#include <set>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {
namespace {

// The compiler of patterns recurses.
constexpr size_t pattern_limit_bytes = 4096;

// Giving one of these asks for LoRA.
constexpr std::array lora_names{"lora_r",
                                "lora_alpha",
                                "lora_dropout",
                                "lora_target_modules",
                                "lora_target_parameters",
                                "lora_rank_pattern",
                                "lora_alpha_pattern",
                                "lora_modules_to_save",
                                "trainable_token_indices",
                                "adapter_name_or_path"};

bool is_name_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.';
}

// Names as a shell, YAML, JSON or Python would list them. Nothing if the text is anything else.
std::optional<std::vector<std::string>> parse_names(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<std::string> names(1);
  for (const char c : text) {
    if (is_name_character(c)) {
      names.back() += c;
    } else if (std::string_view(", \"'").find(c) != std::string_view::npos) {
      names.emplace_back();
    } else {
      return std::nullopt;
    }
  }
  std::erase(names, "");
  if (names.size() == 1 && to_lower(names.front()) == "none") names.clear();
  return names;
}

Field modules(ModuleChoice& target, bool takes_pattern) {
  return {Field::Kind::list, takes_pattern ? "NAME...|PATTERN|all-linear" : "NAME...",
          takes_pattern ? "modules' names, one regular expression, or all-linear"
                        : "modules' names, such as embed_tokens lm_head",
          [&target, takes_pattern](std::string_view text) {
            text = trim(text);
            if (auto names = parse_names(text)) {
              target = {.suffixes = std::move(*names)};
              return true;
            }
            const bool is_all = to_lower(text) == all_linear || text == R"(["all-linear"])";
            target = {.pattern = is_all ? all_linear : std::string(text)};
            return takes_pattern && is_pattern(target.pattern);
          }};
}

Field parameter_names(ModuleChoice& target) {
  Field field = modules(target, /*takes_pattern=*/false);
  field.expected = "parameters' names, such as mlp.experts.gate_up_proj mlp.experts.down_proj";
  return field;
}

// A JSON object of regular expressions, each with a value that `number` reads into `value`.
template <class Number>
Field number_by_pattern(std::map<std::string, double>& target, Field (*number)(Number& value)) {
  return {Field::Kind::mapping, "JSON",
          R"(a JSON object of regular expressions and positive numbers, such as {"down_proj": 4})",
          [&target, number](std::string_view text) {
            std::map<std::string, std::string> texts;
            if (!field::mapping(texts).store(text)) return false;
            for (const auto& [pattern, written] : texts) {
              Number value = 0;
              if (!is_pattern(pattern) || !number(value).store(written)) return false;
              target[pattern] = static_cast<double>(value);
            }
            return true;
          }};
}

Field rank_field(int64_t& rank) {
  return field::integer(rank, 1, 1 << 14);
}

Field alpha_field(double& alpha) {
  return field::real(alpha, {.from = 1e-9, .below = 1e9});
}

Field token_ids(std::vector<int64_t>& target) {
  return {Field::Kind::list, "ID...|none", "tokens' ids, such as 1 2, or none",
          [&target](std::string_view text) {
            const auto words = parse_names(trim(text));
            if (!words) return false;
            std::set<int64_t> ids;
            for (const std::string& word : *words) ids.insert(parse_integer(word).value_or(-1));
            target.assign(ids.begin(), ids.end());
            return !ids.contains(-1);
          }};
}

void check_kind(const JobSettings& settings, bool classifies) {
  if (settings.is_on("use_dora")) {
    refuse("{} is not implemented; leave it out for plain LoRA", settings.describe("use_dora"));
  }
  const Setting* task = settings.find("lora_task_type");
  if (task == nullptr) return;
  const std::string type = to_lower(trim(task->value));
  if (type == (classifies ? "seq_cls" : "causal_lm")) return;
  refuse("{} {}", settings.describe("lora_task_type"),
         classifies          ? "does not suit a reward model; use SEQ_CLS"
         : type == "seq_cls" ? "is for a reward model; give --objective reward"
                             : "is not implemented; use CAUSAL_LM");
}

}  // namespace

struct ModulePattern::Compiled {
  std::regex expression;
};

bool has_suffix(std::string_view module, std::string_view suffix) {
  return module.ends_with(suffix) &&
         (module.size() == suffix.size() || module[module.size() - suffix.size() - 1] == '.');
}

bool is_pattern(const std::string& text) {
  if (text.size() > pattern_limit_bytes) return false;
  try {
    const ModulePattern compiled(text);
    return true;
  } catch (const std::regex_error&) {
    return false;
  }
}

// libstdc++'s polynomial matcher does not backtrack, so no pattern takes exponential time.
ModulePattern::ModulePattern(const std::string& text)
    : compiled_(std::make_shared<Compiled>(
          std::regex(text, std::regex::ECMAScript | std::regex_constants::__polynomial))) {}

bool ModulePattern::matches(const std::string& module) const {
  return std::regex_match(module, compiled_->expression);
}

double AdapterSpec::scale_of(int64_t own_rank, double own_alpha) const {
  const auto divisor = static_cast<double>(own_rank);
  return own_alpha / (is_rank_stabilized ? std::sqrt(divisor) : divisor);
}

SettingGroup adapter_settings(AdapterSpec& adapter) {
  using namespace field;
  return {
      "Adapters",
      {
          {{"use_peft", "use_lora"},
           boolean(adapter.is_used),
           "",
           "Freeze the model and train a LoRA adapter; on if any lora setting is given"},
          {{"lora_r", "lora_rank"}, rank_field(adapter.rank), "8", "The adapter's rank"},
          {{"lora_alpha"},
           alpha_field(adapter.alpha),
           "8",
           "The adapter's output is multiplied by lora_alpha / lora_r"},
          {{"lora_dropout"},
           real(adapter.dropout, {.below = 1}),
           "0",
           "Dropout on the adapter's input"},
          {{"use_rslora"},
           boolean(adapter.is_rank_stabilized),
           "false",
           "Divide lora_alpha by the square root of lora_r instead"},
          {{"lora_target_modules", "target_modules"},
           modules(adapter.targets, /*takes_pattern=*/true),
           "",
           "The projections to adapt; by default PEFT's for the family"},
          {{"lora_target_parameters", "target_parameters"},
           parameter_names(adapter.parameters),
           "",
           "The experts' matrices and routers' weights to adapt"},
          {{"lora_rank_pattern", "rank_pattern"},
           number_by_pattern(adapter.rank_pattern, rank_field),
           "",
           "Other ranks for some of those, by the ends of their names"},
          {{"lora_alpha_pattern", "alpha_pattern"},
           number_by_pattern(adapter.alpha_pattern, alpha_field),
           "",
           "Other alphas for some of those"},
          {{"lora_modules_to_save", "modules_to_save"},
           modules(adapter.saved, /*takes_pattern=*/false),
           "",
           "Modules to train whole and save with the adapter"},
          {{"trainable_token_indices"},
           token_ids(adapter.trained_tokens),
           "",
           "Tokens whose rows of the embedding and head are trained too; by default those that the "
           "data uses and the base has not learnt"},
          {{"adapter_name_or_path"},
           text(adapter.path, "FOLDER"),
           "",
           "A PEFT adapter to train further"},
          {{"use_dora"}, boolean(), "false", "Only false: the adapters are plain LoRA"},
          {{"lora_task_type"},
           {Field::Kind::text, "TYPE", "CAUSAL_LM or SEQ_CLS",
            [](std::string_view) { return true; }},
           "",
           "SEQ_CLS for a reward model and otherwise CAUSAL_LM, as it is by default"},
          {{"load_in_4bit"}, boolean(), "false", "Hold frozen projections in 4 bits (QLoRA)"},
          {{"load_in_8bit"}, boolean(), "false", "Hold frozen projections in 8 bits"},
          {{"bnb_4bit_quant_type"},
           choice(adapter.quantization, {{"nf4", Quantization::nf4}, {"fp4", Quantization::fp4}}),
           "nf4",
           "The sixteen values of load_in_4bit"},
          {{"bnb_4bit_use_double_quant", "use_bnb_nested_quant"},
           boolean(adapter.is_nested),
           "false",
           "Quantise the 4-bit blocks' scales too"},
      }};
}

void resolve_adapter(JobSpec& job) {
  const JobSettings& settings = job.settings;
  AdapterSpec& adapter = job.adapter;
  if (!settings.has("use_peft")) {
    adapter.is_used =
        std::ranges::any_of(lora_names, [&](const char* name) { return settings.find(name); });
  } else if (!adapter.is_used && !adapter.path.empty()) {
    refuse("{} contradicts {}; keep one, or merge the adapter first with `xlaunch export --merge`",
           settings.describe("use_peft"), settings.describe("adapter_name_or_path"));
  }
  const bool classifies = job.objective.kind == ObjectiveKind::reward;
  if (adapter.is_used) check_kind(settings, classifies);
  std::vector<std::string>& saved = adapter.saved.suffixes;
  if (adapter.is_used && classifies && std::ranges::count(saved, score_module) == 0) {
    saved.emplace_back(score_module);
  }

  const bool in_4_bits = settings.is_on("load_in_4bit");
  const bool in_8_bits = settings.is_on("load_in_8bit");
  if (in_4_bits && in_8_bits) {
    refuse("{} contradicts {}; keep one", settings.describe("load_in_4bit"),
           settings.describe("load_in_8bit"));
  }
  if (!in_4_bits) {
    adapter.quantization = in_8_bits ? Quantization::int8 : Quantization::none;
    adapter.is_nested = false;
  }
  if (adapter.quantization != Quantization::none && !adapter.is_used) {
    refuse("{} freezes the weights, which leaves nothing to train; add --use_peft, or leave it out",
           settings.describe(in_4_bits ? "load_in_4bit" : "load_in_8bit"));
  }
}

std::vector<std::string> adapter_remarks(const JobSpec& job) {
  const JobSettings& settings = job.settings;
  std::vector<std::string> sentences;
  const auto needs = [&](const char* name, const char* other) {
    const Setting* value = settings.find(name);
    if (value == nullptr || parse_boolean(value->value) == false) return;
    sentences.push_back(fmt::format("{} has no effect without {}", settings.describe(name), other));
  };
  if (!job.adapter.is_used) {
    for (const char* name : lora_names) needs(name, "use_peft");
    for (const char* name : {"use_rslora", "use_dora", "lora_task_type"}) needs(name, "use_peft");
  }
  if (!settings.is_on("load_in_4bit")) {
    needs("bnb_4bit_quant_type", "load_in_4bit");
    needs("bnb_4bit_compute_dtype", "load_in_4bit");
    needs("bnb_4bit_use_double_quant", "load_in_4bit");
  }
  return sentences;
}

}  // namespace xlaunch
