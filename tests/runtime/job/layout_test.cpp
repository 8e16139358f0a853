#include "runtime/job/plan/layout.h"

#include <catch2/generators/catch_generators.hpp>
#include <map>

#include "runtime/job/plan/fitting.h"
#include "runtime/job/plan/unit_layout.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch.h"

namespace xlaunch {

namespace {

ModelConfig llama_with(const std::string& members) {
  const test::Scratch scratch;
  return read_model_config(
      scratch.write("config.json", R"({"model_type": "llama", )" + members + "}"));
}

ModelConfig awkward() {
  return llama_with(R"("vocab_size": 131, "hidden_size": 36, "intermediate_size": 53,
                       "num_hidden_layers": 1, "num_attention_heads": 12, "num_key_value_heads": 6,
                       "head_dim": 6, "attention_bias": true)");
}

const ModelConfig& tiny_llama() {
  static const ModelConfig model =
      llama_with(R"("vocab_size": 32000, "hidden_size": 2048, "intermediate_size": 5632,
                    "num_hidden_layers": 22, "num_attention_heads": 32, "num_key_value_heads": 4)");
  return model;
}

std::array<int64_t, 3> sizes(const LayoutSpec& spec, Strategy strategy, int64_t world_size) {
  const MeshShape mesh = make_layout(spec, strategy, DType::fp32, world_size).mesh;
  return {mesh.replicate, mesh.shard, mesh.tensor};
}

}  // namespace

TEST_CASE("ranks left over go to the data axis that was not given") {
  using Sizes = std::array<int64_t, 3>;
  CHECK(sizes({}, Strategy::ddp, 8) == Sizes{8, 1, 1});
  CHECK(sizes({.tensor = 2}, Strategy::ddp, 8) == Sizes{4, 1, 2});
  CHECK(sizes({.tensor = 2}, Strategy::zero3, 8) == Sizes{1, 4, 2});
  CHECK(sizes({.shard = 2}, Strategy::zero2, 8) == Sizes{4, 2, 1});
  CHECK(sizes({.replicate = 2}, Strategy::zero1, 8) == Sizes{2, 4, 1});
  CHECK_REFUSED(sizes({.replicate = 2, .shard = 2}, Strategy::zero3, 8),
                "does not equal the world size of 8");
  CHECK_REFUSED(sizes({.replicate = 2}, Strategy::ddp, 8), "needs dp_replicate_size 8");
}

TEST_CASE("a mesh gives the ranks along any set of axes") {
  using Ranks = std::vector<int64_t>;
  const MeshShape mesh{.replicate = 2, .shard = 3, .tensor = 2};
  CHECK(mesh.ranks_along(Axis::tensor, 9) == Ranks{8, 9});
  CHECK(mesh.ranks_along(Axis::shard, 9) == Ranks{7, 9, 11});
  CHECK(mesh.ranks_along(data_axes, 9) == Ranks{1, 3, 5, 7, 9, 11});
  CHECK(mesh.ranks_along({Axis::replicate, Axis::tensor}, 9) == Ranks{2, 3, 8, 9});
  for (const Axes axes : {Axes(), Axes(Axis::replicate), data_axes, Axes(Axis::shard).others()}) {
    for (int64_t rank = 0; rank < mesh.world_size(); ++rank) {
      const Ranks ranks = mesh.ranks_along(axes, rank);
      CHECK(std::ssize(ranks) == mesh.size(axes));
      CHECK(ranks.at(mesh.index(axes, rank)) == rank);
    }
  }
}

TEST_CASE("the expert axis is the fastest part of the shards, and then of the replicas") {
  using Ranks = std::vector<int64_t>;
  const MeshShape mesh{.replicate = 6, .shard = 4, .tensor = 2, .expert = 6};
  CHECK(mesh.ranks_along(Axis::expert, 9) == Ranks{1, 3, 9, 11, 17, 19});
  CHECK(mesh.ranks_along(Axis::shard, 9) == Ranks{9, 11, 13, 15});
  constexpr Sharding rest = Sharding().for_experts();
  CHECK(mesh.ranks_along(rest.sharded, 9) == Ranks{9, 13});
  CHECK(mesh.ranks_along(rest.replicated, 9) == Ranks{9, 33});
  CHECK(mesh.stride(rest.replicated) == 24);
}

TEST_CASE("the shards of a mesh hold every element of every tensor once") {
  const MeshShape mesh{.shard = GENERATE(1, 2, 3, 7), .tensor = GENERATE(1, 2, 3)};
  const ModelShape model = decoder_shape(awkward());
  std::map<std::string, std::vector<int>> holders;
  for (const TensorShape& tensor : model.tensors()) {
    holders[tensor.name].resize(element_count(tensor.shape));
  }

  for (int64_t rank = 0; rank < mesh.world_size(); ++rank) {
    const int64_t shard = mesh.index(Axis::shard, rank);
    const int64_t tensor = mesh.index(Axis::tensor, rank);
    for (const auto& unit : model.units) {
      for (const PlacedSlice& placed : UnitLayout(unit, mesh, tensor).slices_of_shard(shard)) {
        if (placed.is_replicated && tensor > 0) continue;
        placed.slice.for_each_run([&](int64_t i, int64_t position, int64_t length) {
          REQUIRE(placed.slice.count_before(position) == i);
          REQUIRE(placed.slice.count_before(position + length) == i + length);
          for (int64_t j = 0; j < length; ++j) ++holders[placed.slice.name].at(position + j);
        });
      }
    }
  }
  for (const auto& [name, counts] : holders) {
    INFO(name);
    CHECK(counts == std::vector<int>(counts.size(), 1));
  }
}

TEST_CASE("16-bit gradients are summed behind each shared link before they cross it") {
  using Rounds = std::vector<int64_t>;
  CHECK(exchange_rounds(4, 4, /*is_on_pcie=*/true) == Rounds{4});
  CHECK(exchange_rounds(8, 8, /*is_on_pcie=*/true) == Rounds{4, 2});
  CHECK(exchange_rounds(18, 6, /*is_on_pcie=*/true) == Rounds{3, 2, 3});
  CHECK(exchange_rounds(7, 7, /*is_on_pcie=*/true) == Rounds{7});
  CHECK(exchange_rounds(32, 8, /*is_on_pcie=*/false) == Rounds{8, 4});
  CHECK(exchange_rounds(5, 1, /*is_on_pcie=*/false) == Rounds{5});
}

TEST_CASE("the plan counts NCCL's buffers for each axis that has peers") {
  const auto runtime_of = [](const LayoutSpec& spec, int64_t ranks, bool has_nvlink) {
    return plan_memory(tiny_llama(), make_layout(spec, Strategy::zero3, DType::bf16, ranks),
                       make_job_spec({}), 512, {Processor::gpu, 8, has_nvlink})
               .runtime >>
           20;
  };
  CHECK(runtime_of({}, 1, false) == 1024);
  CHECK(runtime_of({}, 2, false) == 1024 + 128 + 64);
  CHECK(runtime_of({}, 8, true) == 1024 + 1536);
  CHECK(runtime_of({}, 64, true) == 1024 + 1536 + 768);
  CHECK(runtime_of({.replicate = 2, .tensor = 2}, 16, true) == 1024 + (384 + 192) + 768 + 384);
}

TEST_CASE("once the plan has proved wrong, the flags also name what auto had chosen") {
  const LayoutSpec chosen{.recompute = true};
  Misfit job{.chosen = make_layout(chosen, Strategy::zero2, DType::bf16, 2),
             .micro_batch_tokens = 4096,
             .longest_example = 700,
             .processor = Processor::gpu};
  const Fits when_short = [](const Layout&, int64_t tokens) { return tokens < 1000; };
  CHECK(fewest_flags(awkward(), job, 2, when_short) == Flags{"--micro_batch_tokens 700"});
  job.trusts_auto = false;
  CHECK(fewest_flags(awkward(), job, 2, when_short) ==
        Flags{"--strategy zero2", "--gradient_checkpointing", "--recomputed_layers all",
              "--remake_activations", "--micro_batch_tokens 700"});
  CHECK_FALSE(fewest_flags(awkward(), job, 2, [](const Layout&, int64_t) { return false; }));
}

}  // namespace xlaunch
