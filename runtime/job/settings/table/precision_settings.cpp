#include "runtime/job/settings/table/precision_settings.h"

#include "env/base/text.h"

namespace xlaunch {

namespace {

using namespace field;

// `--bf16` and `--fp16`; make_job_spec checks them against each other and `mixed_precision`.
Field precision_switch(std::optional<DType>& target, DType dtype) {
  return {Field::Kind::boolean, "", "true or false", [&target, dtype](std::string_view text) {
            const auto value = parse_boolean(text);
            if (value == true) target = dtype;
            return value.has_value();
          }};
}

// Scripts pass on transformers' default, which is None.
Field switch_or_none(bool& target) {
  Field field = boolean(target);
  field.store = [store = field.store](std::string_view text) {
    const std::string word = to_lower(trim(text));
    return store(word == "none" || word == "null" || word.empty() ? "false" : text);
  };
  return field;
}

}  // namespace

SettingGroup precision_settings(JobSpec& job) {
  LossScaleSpec& scale = job.loss_scale;
  return {"Precision",
          {
              {{"mixed_precision"},
               choice(job.precision,
                      {{"no", DType::fp32}, {"bf16", DType::bf16}, {"fp16", DType::fp16}}),
               "",
               "no is fp32; by default bf16 where the hardware has it, else fp32"},
              {{"bf16"},
               precision_switch(job.precision, DType::bf16),
               "",
               "The same as mixed_precision bf16"},
              {{"fp16"},
               precision_switch(job.precision, DType::fp16),
               "",
               "The same as mixed_precision fp16"},
              {{"tf32"},
               switch_or_none(job.tf32),
               "false",
               "Multiply fp32 matrices in TF32, on GPUs from compute capability 8.0"},
              {{"loss_scale"},
               real(scale.fixed, {.below = 1e30}),
               "0",
               "fp16's loss scale; 0 is dynamic"},
              {{"initial_scale_power"},
               integer(scale.initial_power, 0, 64),
               "16",
               "A dynamic scale starts at 2 to this power"},
              {{"loss_scale_window"},
               integer(scale.window, 1),
               "2000",
               "Updates without overflow before the scale doubles"},
              {{"hysteresis"},
               integer(scale.hysteresis, 1, 100),
               "1",
               "Overflows before the scale halves"},
              {{"consecutive_hysteresis"},
               boolean(scale.consecutive_hysteresis),
               "false",
               "Count only overflows in a row towards hysteresis"},
              {{"min_loss_scale"},
               real(scale.minimum, {.from = 1e-30, .below = 1e30}),
               "1",
               "The lowest that a dynamic scale falls to"},
          }};
}

}  // namespace xlaunch
