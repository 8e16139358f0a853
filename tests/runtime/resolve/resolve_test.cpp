#include "runtime/resolve/resolve.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <random>
#include <set>

#include "runtime/job/plan/batches.h"
#include "runtime/resolve/snapshot_plan.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch.h"

namespace xlaunch {
namespace {

using Catch::Matchers::ContainsSubstring;
using Texts = std::map<std::string, std::string>;

constexpr int64_t gibibyte = int64_t{1} << 30;

const ModelConfig& billion_llama() {
  static const ModelConfig model = [] {
    const test::Scratch scratch;
    return read_model_config(scratch.write("config.json", R"({
        "model_type": "llama", "vocab_size": 32000, "hidden_size": 2048, "intermediate_size": 5632,
        "num_hidden_layers": 22, "num_attention_heads": 32, "num_key_value_heads": 4})"));
  }();
  return model;
}

// As the workers find it: 1,000 examples of 512 tokens, on one node of GPUs with 80 GiB.
Situation on_gpus(int64_t ranks, Texts given = {}) {
  given.insert({{"model_name_or_path", "llama"}, {"data_path", "rows"}, {"output_dir", "out"}});
  JobSettings settings;
  for (const auto& [name, text] : given) settings.set(name, {text, "the test"});
  return {.job = make_job_spec(settings),
          .model = billion_llama(),
          .model_fingerprint = "model",
          .inputs = Inputs{.model_name = "llama",
                           .data_name = "rows",
                           .train_size = {1000, 512'000, 512},
                           .train_fingerprint = "data"},
          .machine = {{"card", Processor::gpu, 80 * gibibyte, /*has_bf16=*/true}, ranks, ranks}};
}

// `later` with the checkpoint that the run of `plan` saves after `step` updates.
Situation resuming(Situation later, const Plan& plan, int64_t step) {
  RunState state = plan.state;
  DataOrder order(plan.situation.job, plan.situation.size_of_data().examples, state.global_batch,
                  state.position);
  for (int64_t i = 0; i < step; ++i) order.advance();
  state.position = order.position();
  later.job.output.resume = "auto";
  later.saved.checkpoint = SavedRun{"out/checkpoint", step, state};
  return later;
}

std::string said_at_start(const Plan& plan) {
  std::string all;
  for (const auto& [kind, text] : plan.notices) {
    if (kind == Notice::Kind::start) all += text + "\n";
  }
  return all;
}

}  // namespace

TEST_CASE("a run that resumes on any number of ranks keeps its batch and its last step") {
  std::mt19937 random(17);
  const auto pick = [&](int most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 40; ++trial) {
    const Texts given{{"per_device_train_batch_size", std::to_string(pick(9))},
                      {"gradient_accumulation_steps", std::to_string(pick(4))},
                      {"num_train_epochs", std::to_string(pick(3))},
                      {"dataloader_drop_last", pick(2) == 1 ? "true" : "false"}};
    INFO(fmt::format("trial {}: {}", trial, given));
    const Plan first = resolve(on_gpus(pick(8), given));
    const int64_t ranks = pick(8);
    const int64_t step = pick(static_cast<int>(*first.steps));
    const Plan second = resolve(resuming(on_gpus(ranks, given), first, step));

    CHECK_FALSE(second.objection);
    CHECK(second.state.global_batch == first.state.global_batch);
    CHECK(second.steps == first.steps);
    CHECK(second.chosen.layout.mesh.world_size() == ranks);
    CHECK(second.chosen.micro_batch_tokens >= 512);
    CHECK((said_at_start(second).find("keeping the checkpoint's global batch") !=
           std::string::npos) == (ranks != first.situation.machine.world_size));
  }
}

TEST_CASE("a job that fits stays fitting as memory grows, with the same batch and precision") {
  Situation situation = on_gpus(2);
  const Plan roomy = resolve(situation);
  bool has_fitted = false;
  for (int64_t bytes = gibibyte; bytes < 40 * gibibyte; bytes += gibibyte) {
    situation.machine.hardware.memory_bytes = bytes;
    const Plan plan = resolve(situation);
    CHECK(plan.chosen.fits >= has_fitted);
    has_fitted = plan.chosen.fits;
    CHECK(said_at_start(plan).starts_with("each rank needs about") == !has_fitted);
    CHECK(plan.state.global_batch == roomy.state.global_batch);
    CHECK(plan.chosen.layout.policy.compute == DType::bf16);
  }
  CHECK(has_fitted);
}

TEST_CASE("auto takes the fastest strategy that fits") {
  REQUIRE(disk_bytes(on_gpus(1), 0) == 2 * 1'100'048'384.0);
  const auto choice = [&](int64_t ranks, bool accumulates, double gibibytes) {
    Situation situation =
        on_gpus(ranks, {{"per_device_train_batch_size", "1"},
                        {"gradient_accumulation_steps", accumulates ? "2" : "1"}});
    situation.inputs->train_size = {1000, 128'000, 128};
    situation.machine.hardware = {"cpu", Processor::cpu, static_cast<int64_t>(gibibytes * 0x1p30),
                                  /*has_bf16=*/true};
    return resolve(situation).chosen.layout.strategy;
  };
  CHECK(choice(1, true, 24) == Strategy::ddp);
  CHECK(choice(2, true, 24) == Strategy::zero1);
  CHECK(choice(2, false, 24) == Strategy::zero2);
  CHECK(choice(2, true, 12) == Strategy::zero2);
  CHECK(choice(2, true, 10.5) == Strategy::zero3);
}

TEST_CASE("a micro-batch has room for both answers of a pair, and for a shared prompt once") {
  const auto room = [](Texts given, DataSize pairs = {}, bool has_data = true) {
    given.insert({{"per_device_train_batch_size", "8"}, {"max_length", "300"}});
    Situation situation = on_gpus(2, given);
    situation.inputs.value().pair_size = pairs;
    situation.inputs.value().has_prompts = true;
    if (!has_data) situation.inputs.reset();
    return resolve(situation).least_tokens;
  };
  const DataSize pairs{1000, 400'000, 400};
  CHECK(room({{"objective", "dpo"}}, {}, /*has_data=*/false) == 4800);
  CHECK(room({{"objective", "dpo"}}, pairs) == 3200);
  CHECK(room({{"objective", "dpo"}, {"share_prefixes", "false"}}, pairs) == 4096);

  Texts grpo{{"objective", "grpo"},
             {"reward_funcs", "answer_match"},
             {"num_generations", "4"},
             {"max_completion_length", "100"}};
  CHECK(room(grpo) == 2 * 512 + 8 * 100);
  grpo.insert({{"use_peft", "true"}, {"lora_dropout", "0.1"}});
  CHECK(room(grpo) == 4896);
}

TEST_CASE("spare memory goes to larger micro-batches, then to keeping activations") {
  Texts given{{"strategy", "ddp"},
              {"per_device_train_batch_size", "1"},
              {"gradient_accumulation_steps", "12"}};
  Situation situation = on_gpus(1, given);
  CHECK_FALSE(resolve(situation).chosen.layout.policy.remake);
  given.insert({{"micro_batch_tokens", "512"}, {"remake_activations", "true"}});
  const Candidate fixed = resolve(on_gpus(1, given)).chosen;
  CHECK(fixed.micro_batch_tokens == 512);
  CHECK(fixed.layout.policy.remake);

  std::set<int64_t> rows;
  for (int64_t bytes = fixed.memory.total(); bytes < 40 * gibibyte; bytes += gibibyte / 8) {
    situation.machine.hardware.memory_bytes = bytes;
    const Candidate chosen = resolve(situation).chosen;
    rows.insert(chosen.micro_batch_tokens / 512);
    const bool spends = chosen.micro_batch_tokens > 512 || !chosen.layout.policy.remake;
    CHECK(chosen.memory.total() <= (spends ? bytes * 85 / 100 : bytes));
  }
  CHECK(rows == std::set<int64_t>{1, 2, 3, 4, 6, 12});
}

TEST_CASE("a resumed run keeps its micro-batch when more memory is free") {
  const Texts given{{"per_device_train_batch_size", "1"}, {"gradient_accumulation_steps", "32"}};
  Situation tight = on_gpus(1, given);
  tight.machine.hardware.memory_bytes = 28 * gibibyte;
  const Plan first = resolve(tight);
  const Situation roomy = on_gpus(1, given);
  REQUIRE(first.chosen.micro_batch_tokens < resolve(roomy).chosen.micro_batch_tokens);
  CHECK(resolve(resuming(roomy, first, 3)).chosen.micro_batch_tokens ==
        first.chosen.micro_batch_tokens);
}

TEST_CASE("a restart keeps its batch, and on as many ranks its strategy") {
  const RunRecord record{.global_batch = 12, .world_size = 4, .strategy = "zero3"};
  for (const int64_t ranks : {3, 4}) {
    Situation situation = on_gpus(ranks, {{"per_device_train_batch_size", "3"},
                                          {"gradient_accumulation_steps", "1"},
                                          {"global_batch_size", "12"}});
    if (ranks == 3) CHECK_REFUSED(resolve(situation), "contradicts");
    situation.saved.restarted = record;
    const Plan plan = resolve(situation);
    CHECK(plan.state.global_batch == 12);
    CHECK((plan.chosen.layout.strategy == Strategy::zero3) == (ranks == 4));
  }
}

ModelConfig model_of(const std::string& config) {
  const test::Scratch scratch;
  return read_model_config(scratch.write("config.json", config));
}

TEST_CASE(
    "a job that restarts on other ranks spreads its experts over a number that divides them") {
  Situation situation = on_gpus(6, {{"ep_size", "4"}});
  situation.model = model_of(R"({
      "model_type": "mixtral", "vocab_size": 99, "hidden_size": 64, "intermediate_size": 64,
      "num_hidden_layers": 2, "num_attention_heads": 8})");
  CHECK_REFUSED(resolve(situation), "ep_size 4 does not divide");
  situation.saved.restarted.emplace().global_batch = 12;
  const Plan plan = resolve(situation);
  CHECK(plan.chosen.layout.mesh.expert == 3);
  CHECK_THAT(said_at_start(plan), ContainsSubstring("now has, so it is 3"));
}

TEST_CASE("on a GPU without bf16, Gemma 3 takes fp16 only on request") {
  const auto precision = [](const Texts& given) {
    Situation situation = on_gpus(2, given);
    situation.model = model_of(R"({"model_type": "gemma3_text"})");
    situation.machine.hardware.has_bf16 = false;
    return resolve(situation).precision;
  };
  CHECK(precision({}) == DType::fp32);
  CHECK(precision({{"mixed_precision", "bf16"}}) == DType::fp32);
  CHECK(precision({{"mixed_precision", "fp16"}}) == DType::fp16);
}

TEST_CASE("a limit on the allocator bounds what is spent on speed, and not the strategy") {
  Situation situation =
      on_gpus(2, {{"per_device_train_batch_size", "1"}, {"gradient_accumulation_steps", "8"}});
  const Plan free = resolve(situation);
  situation.machine.hardware.spendable_bytes = gibibyte;
  const Plan limited = resolve(situation);
  CHECK(limited.chosen.layout.strategy == free.chosen.layout.strategy);
  CHECK(free.chosen.micro_batch_tokens == 8 * 512);
  CHECK(limited.chosen.micro_batch_tokens == 512);
}

TEST_CASE("other examples are an objection, or else start from their beginning") {
  Texts given{{"global_batch_size", "100"}, {"num_train_epochs", "1"}};
  const Plan first = resolve(on_gpus(1, given));
  const auto with_other_data = [&] {
    Situation later = resuming(on_gpus(1, given), first, 4);
    later.inputs->train_fingerprint = "as many other examples";
    return resolve(later);
  };
  CHECK_THAT(with_other_data().objection.value_or(""),
             ContainsSubstring("out/checkpoint: was trained on other examples than rows"));
  given["ignore_data_skip"] = "true";
  const Plan plan = with_other_data();
  CHECK_FALSE(plan.objection);
  CHECK(plan.steps == 4 + 10);
}

TEST_CASE("another model is an objection only where the weights have been read") {
  Situation later = resuming(on_gpus(1), resolve(on_gpus(1)), 1);
  later.model_fingerprint = "another";
  CHECK_THAT(resolve(later).objection.value_or(""), ContainsSubstring("another model than llama"));
  later.model_fingerprint = "";
  CHECK_FALSE(resolve(later).objection);
}

TEST_CASE("an adapter trains the prepared tokens, or on resuming those of its checkpoint") {
  Situation situation = on_gpus(1, {{"use_peft", "true"}});
  const Plan without = resolve(situation);
  situation.inputs->trained_tokens = {5, 7};
  const Plan first = resolve(situation);
  CHECK(disk_bytes(first.situation, 0) > disk_bytes(without.situation, 0));

  Situation later = resuming(situation, first, 1);
  later.saved.checkpoint->trained_tokens = std::vector<int64_t>{5};
  const Plan plan = resolve(later);
  CHECK(plan.situation.job.adapter.trained_tokens == std::vector<int64_t>{5});
  CHECK_THAT(said_at_start(plan),
             ContainsSubstring("rows of 1 tokens where a new run would train 2"));
}

TEST_CASE("dropping every example is refused even if max_steps gives the steps") {
  CHECK_REFUSED(resolve(on_gpus(1, {{"global_batch_size", "1001"},
                                    {"dataloader_drop_last", "true"},
                                    {"max_steps", "5"}})),
                "drops all 1000 examples");
}

TEST_CASE("a finished run leaves nothing to train, unless more is asked or its weights are gone") {
  const Plan first = resolve(on_gpus(1, {{"max_steps", "6"}}));
  const auto is_done = [&](const char* steps, bool has_model, bool has_checkpoint) {
    Situation later = resuming(on_gpus(1, {{"max_steps", steps}}), first, 6);
    later.saved.finished = FinishedRun{{{.step = 6, .run_step = 6}}, has_model, has_checkpoint};
    return resolve(later).has_nothing_left;
  };
  CHECK(is_done("6", true, true));
  CHECK(is_done("6", false, true));
  CHECK_FALSE(is_done("7", true, true));
  CHECK_FALSE(is_done("6", false, false));
}

TEST_CASE("a job that asks for bf16 where there is none is told so once") {
  Situation situation = on_gpus(2, {{"bf16", "true"}});
  situation.machine.hardware.has_bf16 = false;
  const Plan on_gpu = resolve(situation);
  CHECK(on_gpu.precision == DType::fp16);
  CHECK(on_gpu.notices.size() == 1);
  CHECK(on_gpu.warnings(/*is_quiet=*/true) ==
        std::vector<std::string>{"card has no bf16 arithmetic, so fp16 is used instead"});

  situation.machine.hardware.processor = Processor::cpu;
  const Plan on_cpu = resolve(situation);
  CHECK(on_cpu.precision == DType::bf16);
  CHECK(on_cpu.notices.size() == 1);
  CHECK_THAT(said_at_start(on_cpu), ContainsSubstring("this CPU has no bf16 instructions"));
}

TEST_CASE("a quiet launcher keeps the warnings about what is trained and about the disk") {
  Situation situation = on_gpus(2, {{"use_peft", "false"}, {"lora_r", "4"}, {"max_steps", "10"}});
  situation.machine.disk = Disk{"/small", 1e6};
  const Plan plan = resolve(situation);
  CHECK(plan.warnings().size() == 3);
  const std::vector<std::string> quiet = plan.warnings(/*is_quiet=*/true);
  REQUIRE(quiet.size() == 2);
  CHECK_THAT(quiet[0], ContainsSubstring("has no effect without use_peft"));
  CHECK_THAT(quiet[1], ContainsSubstring("/small has"));
}

TEST_CASE("snapshots take the first place with room, and never change the layout") {
  Situation given = on_gpus(4);
  const Plan free = resolve(given);
  const int64_t part = free.chosen.memory.optimizer;
  CHECK(plan_snapshots(free).held_bytes / 1000 == 2 * part / 1000);
  const auto place_with = [&](const SnapshotRoom& room, const std::string& said) {
    given.machine.snapshots = room;
    const Plan plan = resolve(given);
    CHECK(describe(plan.chosen.layout) == describe(free.chosen.layout));
    CHECK(plan.chosen.micro_batch_tokens == free.chosen.micro_batch_tokens);
    CHECK_THAT(said_at_start(plan), ContainsSubstring(said));
    CHECK(said_at_start(plan).empty() == said.empty());
    return plan_snapshots(plan).place;
  };
  CHECK(place_with({.host_bytes = 4 * part}, "") == SnapshotPlace::memory);
  CHECK(place_with({.host_bytes = 2 * part}, "local disk") == SnapshotPlace::disk);
  CHECK(place_with({.spares_memory = true}, "has run out") == SnapshotPlace::disk);
  CHECK(place_with({.host_bytes = 0, .disk_bytes = 3 * part}, "interim") ==
        SnapshotPlace::checkpoints);
  CHECK(place_with({.has_vault = false}, "own launcher") == SnapshotPlace::checkpoints);
  CHECK(place_with({.file_bytes = part}, "ulimit -f") == SnapshotPlace::nowhere);
}

TEST_CASE("each rank's keeper is on another node, and is a replica where there is one") {
  std::mt19937 random(3);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<int64_t> starts;
    int64_t world = 0;
    for (size_t nodes = 2 + random() % 5; starts.size() < nodes;) {
      starts.push_back(std::exchange(world, world + 1 + static_cast<int64_t>(random() % 4)));
    }
    const auto keepers = choose_keepers(starts, world, 1 + static_cast<int64_t>(random() % world));
    REQUIRE(std::ssize(keepers) == world);
    for (int64_t rank = 0; rank < world; ++rank) {
      CHECK(std::ranges::upper_bound(starts, rank) !=
            std::ranges::upper_bound(starts, keepers[rank]));
    }
  }
  CHECK(choose_keepers({0}, 4, 1).empty());
  // Two replicas, each sharded over two nodes.
  CHECK(choose_keepers({0, 2, 4, 6}, 8, 4) == std::vector<int64_t>{4, 5, 6, 7, 0, 1, 2, 3});
}

}  // namespace xlaunch
