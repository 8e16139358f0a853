#include "runtime/spec/layout.h"

#include <catch2/generators/catch_generators.hpp>
#include <map>

#include "runtime/spec/fitting.h"
#include "runtime/spec/unit_layout.h"
#include "tests/support/refusal.h"

namespace xlaunch {

namespace {

const ModelConfig awkward{.vocab_size = 131,
                          .hidden_size = 36,
                          .intermediate_size = 53,
                          .layers = 1,
                          .heads = 12,
                          .kv_heads = 6,
                          .head_dim = 6,
                          .qkv_bias = true,
                          .attention_output_bias = true};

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

TEST_CASE("the shards of a mesh hold every element of every tensor once") {
  const MeshShape mesh{.shard = GENERATE(1, 2, 3, 7), .tensor = GENERATE(1, 2, 3)};
  const ModelShape model = decoder_shape(awkward);
  std::map<std::string, std::vector<int>> holders;
  for (const TensorShape& tensor : model.tensors()) {
    holders[tensor.name].resize(element_count(tensor.shape));
  }

  for (int64_t rank = 0; rank < mesh.world_size(); ++rank) {
    const MeshPoint point = mesh.point_of(rank);
    REQUIRE(mesh.rank_at(point) == rank);
    for (const auto& unit : model.units) {
      for (const PlacedSlice& placed :
           UnitLayout(unit, mesh, point.tensor).slices_of_shard(point.shard)) {
        if (placed.is_replicated && point.tensor > 0) continue;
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

TEST_CASE("auto takes the fastest strategy that fits") {
  const ModelConfig tiny_llama{.vocab_size = 32000,
                               .hidden_size = 2048,
                               .intermediate_size = 5632,
                               .layers = 22,
                               .heads = 32,
                               .kv_heads = 4,
                               .head_dim = 64};
  REQUIRE(decoder_shape(tiny_llama).parameter_count() == 1'100'048'384);
  const auto choice = [&](int64_t ranks, bool accumulates, double gibibytes) {
    const Demand demand{DType::bf16, ranks, 128, accumulates,
                        static_cast<int64_t>(gibibytes * 0x1p30)};
    return choose_layout(make_job_spec({}), tiny_llama, demand).strategy;
  };
  CHECK(choice(1, true, 24) == Strategy::ddp);
  CHECK(choice(2, true, 24) == Strategy::zero1);
  CHECK(choice(2, false, 24) == Strategy::zero2);
  CHECK(choice(2, true, 12) == Strategy::zero2);
  CHECK(choice(2, true, 10.5) == Strategy::zero3);
}

TEST_CASE("once the plan has proved wrong, the flags also name what auto had chosen") {
  const LayoutSpec chosen{.recompute = true};
  Misfit job{.chosen = make_layout(chosen, Strategy::zero2, DType::bf16, 2),
             .micro_batch_tokens = 4096,
             .longest_example = 700,
             .processor = Processor::gpu};
  const Fits when_short = [](const Layout&, int64_t tokens) { return tokens < 1000; };
  using Flags = std::vector<std::string>;
  CHECK(fewest_flags(awkward, job, 2, when_short) == Flags{"--micro_batch_tokens 700"});
  job.trusts_auto = false;
  CHECK(fewest_flags(awkward, job, 2, when_short) ==
        Flags{"--strategy zero2", "--gradient_checkpointing", "--micro_batch_tokens 700"});
  CHECK_FALSE(fewest_flags(awkward, job, 2, [](const Layout&, int64_t) { return false; }));
}

}  // namespace xlaunch
