#include "runtime/job/settings/table/output_settings.h"

namespace xlaunch {

namespace {

using namespace field;

// transformers also takes a boolean: true is the newest checkpoint.
Field resume_point(std::string& target) {
  return {Field::Kind::text, "auto|PATH", "auto or a checkpoint's folder",
          [&target](std::string_view text) {
            if (text == "None") text = "false";
            const auto value = text.size() > 1 ? parse_boolean(text) : std::nullopt;
            target = !value ? text : *value ? "auto" : "";
            return !text.empty();
          }};
}

}  // namespace

SettingGroup output_settings(OutputSpec& output) {
  using Every = Interval::Every;
  const auto unit = [](Interval& interval) {
    return choice(interval.unit,
                  {{"no", Every::never}, {"steps", Every::steps}, {"epoch", Every::epoch}});
  };
  const auto steps = [](Interval& interval) {
    return real(interval.steps, {.from = 1e-9, .below = 1e12});
  };
  return {
      "Results",
      {
          {{"output_dir"},
           text(output.folder, "FOLDER"),
           "trainer_output",
           "Where the model, checkpoints and metrics go"},
          {{"overwrite_output_dir"},
           boolean(output.overwrite),
           "false",
           "Replace an earlier run's results"},
          {{"save_dtype"},
           choice(output.dtype, {{"auto", std::nullopt},
                                 {"fp32", DType::fp32},
                                 {"bf16", DType::bf16},
                                 {"fp16", DType::fp16}}),
           "auto",
           "The final model's dtype; auto is the input's"},
          {{"logging_strategy"}, unit(output.logging), "steps", "When metrics.jsonl gets a line"},
          {{"logging_steps"},
           steps(output.logging),
           "",
           "Updates between lines; below 1, a fraction of all updates. By default 1 to 500, so "
           "that the run has a curve"},
          {{"logging_first_step"},
           boolean(output.log_first_step),
           "false",
           "Log the first update too"},
          {{"eval_strategy", "evaluation_strategy"},
           unit(output.evaluation),
           "no",
           "When held-out loss is measured, besides before and after"},
          {{"eval_steps"},
           steps(output.evaluation),
           "",
           "Updates between evaluations; by default logging_steps if that is given, or else 500"},
          {{"eval_delay"},
           real(output.eval_delay),
           "0",
           "Updates or epochs, as eval_strategy counts, before the first evaluation that is due"},
          {{"save_strategy"},
           choice(output.saving.unit, {{"no", Every::never},
                                       {"steps", Every::steps},
                                       {"epoch", Every::epoch},
                                       {"best", Every::best}}),
           "steps",
           "When a checkpoint is saved"},
          {{"save_steps"}, steps(output.saving), "500", "Updates between checkpoints"},
          {{"save_total_limit"},
           integer(output.save_limit, 0),
           "",
           "Checkpoints to keep; by default, or with 0, all"},
          {{"snapshots"},
           choice(output.snapshots, {{"auto", SnapshotPlace::memory},
                                     {"disk", SnapshotPlace::disk},
                                     {"checkpoints", SnapshotPlace::checkpoints},
                                     {"no", SnapshotPlace::nowhere}}),
           "auto",
           "Where the state is kept between checkpoints, so that a fault costs little; auto is the "
           "host's memory if it has room"},
          {{"load_best_model_at_end"},
           boolean(output.load_best),
           "false",
           "The final model is the one with the lowest held-out loss"},
          {{"early_stopping_patience"},
           integer(output.patience, 1),
           "",
           "Stop after this many evaluations without improvement"},
          {{"early_stopping_threshold"},
           real(output.patience_threshold),
           "0",
           "The fall in held-out loss that counts as improvement"},
          {{"resume_from_checkpoint"},
           resume_point(output.resume),
           "",
           "auto takes the newest whole checkpoint, or starts afresh"},
          {{"ignore_data_skip"},
           boolean(output.ignore_data_skip),
           "false",
           "Allow resuming on other data, which then starts from its beginning"},
      }};
}

}  // namespace xlaunch
