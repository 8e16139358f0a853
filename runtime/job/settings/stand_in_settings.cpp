#include "runtime/job/settings/stand_in_settings.h"

#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {

namespace {

struct TorchType {
  std::string_view name;
  DType dtype;
};

constexpr TorchType torch_types[] = {{"float32", DType::fp32}, {"bfloat16", DType::bf16},
                                     {"float16", DType::fp16}, {"fp32", DType::fp32},
                                     {"bf16", DType::bf16},    {"fp16", DType::fp16},
                                     {"float", DType::fp32},   {"half", DType::fp16}};

std::optional<DType> parse_torch_type(std::string_view text) {
  std::string word = to_lower(trim(text));
  if (constexpr std::string_view scope = "torch."; word.starts_with(scope)) {
    word.erase(0, scope.size());
  }
  for (const TorchType& type : torch_types) {
    if (type.name == word) return type.dtype;
  }
  return std::nullopt;
}

Field torch_type() {
  return {Field::Kind::text, "auto|float32|bfloat16|float16",
          "one of auto, float32, bfloat16, float16", [](std::string_view text) {
            const std::string word = to_lower(trim(text));
            return word == "auto" || word == "none" || parse_torch_type(word).has_value();
          }};
}

Field stand_in_switch() {
  return {Field::Kind::boolean, "", "true or false",
          [](std::string_view text) { return parse_boolean(text).has_value(); }};
}

std::optional<bool> switched(const JobSpec& job, std::string_view name) {
  const JobSettings::Value* value = job.settings.find(name);
  return value != nullptr ? parse_boolean(value->text) : std::nullopt;
}

std::optional<DType> type_named_by(const JobSpec& job, const char* name) {
  const JobSettings::Value* value = job.settings.find(name);
  return value != nullptr ? parse_torch_type(value->text) : std::nullopt;
}

// As in the Trainer, mixed precision decides the arithmetic, and else the weights' type does.
void compute_in(JobSpec& job, const char* name) {
  const auto type = type_named_by(job, name);
  if (!type || job.precision) return;
  job.precision = type;
  job.settings.set("mixed_precision", {type == DType::fp32 ? "no" : std::string(name_of(*type)),
                                       job.settings.describe(name)});
}

// PEFT keeps an adapter in fp32, whatever its base is loaded as.
void save_in_dtype(JobSpec& job) {
  const auto type = type_named_by(job, "dtype");
  if (!type || job.adapter.is_used || job.settings.find("save_dtype") != nullptr) return;
  job.output.dtype = type;
  job.settings.set("save_dtype", {std::string(name_of(*type)), job.settings.describe("dtype")});
}

void check_full_eval(const JobSpec& job) {
  for (const DType type : {DType::bf16, DType::fp16}) {
    const std::string name = fmt::format("{}_full_eval", name_of(type));
    if (switched(job, name) != true || job.precision == type) continue;
    refuse(
        "{} needs --mixed_precision {}, since evaluation computes as training does; add that, "
        "or leave it out",
        job.settings.describe(name), name_of(type));
  }
}

}  // namespace

SettingGroup stand_in_settings() {
  return {"Settings of the Trainer and TRL that stand for those above",
          {
              {{"dtype", "torch_dtype"},
               torch_type(),
               "auto",
               "Sets mixed_precision and a whole model's save_dtype, where those are not given"},
              {{"bnb_4bit_compute_dtype"},
               torch_type(),
               "auto",
               "With load_in_4bit, sets mixed_precision where that is not given"},
              {{"bf16_full_eval"}, stand_in_switch(), "false", "Needs mixed_precision bf16"},
              {{"fp16_full_eval"}, stand_in_switch(), "false", "Needs mixed_precision fp16"},
              {{"do_eval"},
               stand_in_switch(),
               "false",
               "Require held-out data; of a Hub data set, its test split unless other is named"},
              {{"trust_remote_code"},
               stand_in_switch(),
               "false",
               "No model's own code is run, so this is refused for a model that has any"},
          }};
}

void resolve_stand_ins(JobSpec& job) {
  if (switched(job, "load_in_4bit") == true) compute_in(job, "bnb_4bit_compute_dtype");
  compute_in(job, "dtype");
  save_in_dtype(job);
  check_full_eval(job);
  DatasetSpec& dataset = job.data.dataset;
  if (switched(job, "do_eval") == true && !dataset.name.empty() && dataset.test_split.empty()) {
    dataset.test_split = "test";
  }
}

void refuse_do_eval(const JobSpec& job) {
  if (switched(job, "do_eval") != true) return;
  refuse("{} needs held-out data; add --eval_data_path or --eval_fraction, or leave it out",
         job.settings.describe("do_eval"));
}

void check_remote_code(const JobSpec& job, const std::filesystem::path& config_file) {
  if (switched(job, "trust_remote_code") != true) return;
  const Json config = read_json_object(config_file);
  const Json classes = config.value("auto_map", Json());
  // The code in Falcon's repositories is what transformers took in.
  if (!classes.contains("AutoModelForCausalLM") || config.value("model_type", Json()) == "falcon") {
    return;
  }
  refuse(
      "{} asks for the model's own code, {:.80}, which is never run; leave it out to train the "
      "model as transformers' own {:.40}",
      job.settings.describe("trust_remote_code"), classes.at("AutoModelForCausalLM").dump(),
      config.value("model_type", Json()).dump());
}

}  // namespace xlaunch
