#include "runtime/job/settings/table/stand_in_settings.h"

#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"

namespace xlaunch {

namespace {

std::optional<DType> parse_torch_type(std::string_view text) {
  std::string word = to_lower(trim(text));
  if (constexpr std::string_view scope = "torch."; word.starts_with(scope)) {
    word.erase(0, scope.size());
  }
  if (is_listed(word, "float32 fp32 float")) return DType::fp32;
  if (is_listed(word, "bfloat16 bf16")) return DType::bf16;
  if (is_listed(word, "float16 fp16 half")) return DType::fp16;
  return std::nullopt;
}

Field torch_type() {
  return {Field::Kind::text, "auto|float32|bfloat16|float16",
          "one of auto, float32, bfloat16, float16", [](std::string_view text) {
            const std::string word = to_lower(trim(text));
            return word == "auto" || word == "none" || parse_torch_type(word).has_value();
          }};
}

Field sampling_strategy() {
  return {
      Field::Kind::text, "random|sequential", "random or sequential",
      [](std::string_view text) { return is_listed(to_lower(trim(text)), "random sequential"); }};
}

void choose_order(JobSpec& job) {
  const JobSettings& settings = job.settings;
  if (settings.has("shuffle") || job.objective.kind == ObjectiveKind::kto) return;
  if (const Setting* strategy = settings.find("train_sampling_strategy")) {
    job.batch.shuffle = to_lower(trim(strategy->value)) == "random";
  }
  if (job.objective.samples() && settings.has("shuffle_dataset")) {
    job.batch.shuffle = settings.is_on("shuffle_dataset");
  }
}

std::optional<DType> type_named_by(const JobSpec& job, const char* name) {
  const Setting* value = job.settings.find(name);
  return value != nullptr ? parse_torch_type(value->value) : std::nullopt;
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
  if (!type || job.adapter.is_used || job.settings.has("save_dtype")) return;
  job.output.dtype = type;
  job.settings.set("save_dtype", {std::string(name_of(*type)), job.settings.describe("dtype")});
}

void check_full_eval(const JobSpec& job) {
  for (const DType type : {DType::bf16, DType::fp16}) {
    const std::string name = fmt::format("{}_full_eval", name_of(type));
    if (!job.settings.is_on(name) || job.precision == type) continue;
    refuse(
        "{} needs --mixed_precision {}, since evaluation computes as training does; add that, "
        "or leave it out",
        job.settings.describe(name), name_of(type));
  }
}

}  // namespace

SettingGroup stand_in_settings(JobSpec& job) {
  return {
      "Settings of the Trainer and TRL that stand for those above",
      {
          {{"dtype", "torch_dtype"},
           torch_type(),
           "auto",
           "Sets mixed_precision and a whole model's save_dtype, where those are not given"},
          {{"bnb_4bit_compute_dtype"},
           torch_type(),
           "auto",
           "With load_in_4bit, sets mixed_precision where that is not given"},
          {{"bf16_full_eval"}, field::boolean(), "false", "Needs mixed_precision bf16"},
          {{"fp16_full_eval"}, field::boolean(), "false", "Needs mixed_precision fp16"},
          {{"do_train"},
           field::boolean(job.trains),
           "true",
           "With false, only score the model as `xlaunch eval` does, on the held-out data if any"},
          {{"do_eval"},
           field::boolean(),
           "false",
           "Require held-out data; of a Hub data set, its test split unless other is named"},
          {{"shuffle_dataset"},
           field::boolean(),
           "",
           "Sets shuffle for grpo and distill, where that is not given"},
          {{"train_sampling_strategy"},
           sampling_strategy(),
           "random",
           "Sets shuffle, where that is not given; not for kto, whose rows TRL shuffles anyway"},
          {{"trust_remote_code"},
           field::boolean(),
           "false",
           "No model's own code is run, so this is refused for a model that has any"},
      }};
}

void resolve_stand_ins(JobSpec& job) {
  if (job.settings.is_on("load_in_4bit")) compute_in(job, "bnb_4bit_compute_dtype");
  compute_in(job, "dtype");
  save_in_dtype(job);
  check_full_eval(job);
  choose_order(job);
  DatasetSpec& dataset = job.data.dataset;
  if (job.settings.is_on("do_eval") && !dataset.name.empty() && dataset.test_split.empty()) {
    dataset.test_split = "test";
  }
}

void refuse_do_eval(const JobSpec& job) {
  if (!job.settings.is_on("do_eval")) return;
  refuse("{} needs held-out data; add --eval_data_path or --eval_fraction, or leave it out",
         job.settings.describe("do_eval"));
}

void check_remote_code(const JobSpec& job, const std::filesystem::path& config_file) {
  if (!job.settings.is_on("trust_remote_code")) return;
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
