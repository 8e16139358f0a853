#include "runtime/job/plan/schedule.h"
#include "runtime/job/settings/job_spec.h"
#include "runtime/job/settings/table/settings_table.h"
#include "tests/runtime/job/parse.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch.h"

namespace xlaunch {

using test::parse;

TEST_CASE("a value joined to its flag takes no further words") {
  CHECK_REFUSED(parse({"--run_name=a", "job.txt"}), "unexpected argument \"job.txt\"");
}

TEST_CASE("tf32 is a switch that takes transformers' None") {
  for (const auto& [text, is_on] : {std::pair{"True", true}, {"false", false}, {"None", false}}) {
    JobSettings settings;
    settings.set("tf32", {text, "--tf32"});
    CHECK(make_job_spec(settings).tf32 == is_on);
  }
}

TEST_CASE("defaults are TrainingArguments'") {
  const JobSpec job = parse({});
  CHECK(job.is_quick_start());
  CHECK(job.schedule.learning_rate == 5e-5);
  CHECK(job.schedule.type == "linear");
  CHECK(job.batch.per_device == 8);
  CHECK(job.optimizer.max_grad_norm == 1);
  CHECK(job.data.max_length == 1024);
  CHECK_FALSE(job.precision);
}

TEST_CASE("flags take either separator, older names and every form of boolean") {
  CHECK(parse({"--max-steps", "1e2"}).batch.max_steps == 100);
  CHECK(parse({"--max_steps", "-1"}).batch.max_steps == -1);
  CHECK(parse({"--model_max_length=512"}).data.max_length == 512);
  CHECK(parse({"--weight_decay", "0."}).optimizer.weight_decay == 0);
  CHECK(parse({"--bf16", "--seed", "1"}).precision == DType::bf16);
  CHECK(parse({"--fp16", "True", "--bf16", "False"}).precision == DType::fp16);
  CHECK(parse({"--bf16=false"}).precision == DType::fp32);
  CHECK(parse({"--resume_from_checkpoint", "True"}).output.resume == "auto");
}

TEST_CASE("a list takes its words as written, and a switch leaves a recipe alone") {
  const test::Scratch scratch;
  const std::string recipe = scratch.write("job.yaml", "seed: 7");
  const JobSpec job = parse({"--add_special_tokens", "[PAD]", "[[AA]]", recipe, "--no-shuffle"});
  CHECK(job.model.special_tokens == Arguments{"[PAD]", "[[AA]]"});
  CHECK(job.seed == 7);
  CHECK_FALSE(job.batch.shuffle);
  CHECK(parse({"--packing", recipe}).seed == 7);
  CHECK(parse({"--packing", "1", "--local_rank", "-1"}).data.packing);
  CHECK_REFUSED(parse({"--seed", "1", "2"}), "unexpected argument \"2\"");
  CHECK_REFUSED(parse({"--ignore_columns", "--packing"}), "--ignore_columns needs a value");
}

TEST_CASE("the stronger origin wins in any order, and of equal ones the later") {
  const Setting recipe{"1", "job.yaml:1", Setting::Origin::recipe};
  const Setting flag{"2", "--seed"};
  for (const auto& offers : {std::vector{recipe, flag}, {flag, recipe}, {{"3", "--seed"}, flag}}) {
    Settings settings;
    for (const Setting& offer : offers) merge_setting(settings, "seed", offer, /*quiet=*/true);
    CHECK(settings.at("seed").value == "2");
  }
}

TEST_CASE("every schedule in the table has a curve, which checks its arguments") {
  for (const std::string& name :
       split_list(find_training_row("lr_scheduler_type")->field.placeholder, '|')) {
    ScheduleSpec spec = parse({"--lr_scheduler_type", name}).schedule;
    spec.arguments["no_such_argument"] = "1";
    CHECK_REFUSED(check_schedule(spec), "the " + name + " schedule");
  }
  CHECK_REFUSED(check_schedule(parse({"--lr_scheduler_kwargs", R"({"power": 2})"}).schedule),
                "linear schedule has no \"power\"");
  CHECK_REFUSED(check_schedule(parse({"--lr_scheduler_type", "cosine_with_min_lr"}).schedule),
                "either min_lr or min_lr_rate");
}

TEST_CASE("a setting that cannot hold is refused with its source") {
  CHECK_REFUSED(parse({"--seed"}), "--seed needs a value");
  CHECK_REFUSED(parse({"--learning_rate", "nan"}), "use a number of at least 0");
  CHECK_REFUSED(parse({"--hysteresis", "2"}), "--hysteresis 2 needs --mixed_precision fp16");
  CHECK_REFUSED(parse({"--load_best_model_at_end"}), "needs --eval_strategy");
  CHECK_REFUSED(parse({"--hub_token=hf_secret"}),
                "unknown flag --hub_token; give the Hub's token in HF_TOKEN");
}

TEST_CASE("a recipe's faults are refused with their line") {
  const test::Scratch scratch;
  const auto recipe = [&](std::string_view text) {
    return parse({scratch.write("job.yaml", text)});
  };
  CHECK(recipe("# mine\nrecipe_version: 1\nsave_strategy: NO\ndata_seed: null\n")
            .output.saving.unit == Interval::Every::never);
  CHECK_REFUSED(recipe("seed: 1\nmax_step: 2"),
                "job.yaml:2: unknown setting \"max_step\"; did you mean max_steps?");
  CHECK_REFUSED(recipe("seed: 1\nseed: 2"), "job.yaml:2: seed is given twice");
  CHECK(recipe("seed: null").settings.find("seed") == nullptr);
  CHECK_REFUSED(recipe("seed: [1"), "broken YAML");
  CHECK_REFUSED(recipe("seed: [[1]]"), "nested too deeply");
  CHECK_REFUSED(recipe("- seed"), "is not a recipe");
  CHECK_REFUSED(recipe("recipe_version: 2"), "upgrade xlaunch");
}

}  // namespace xlaunch
