#include "runtime/blocks/prefixes/forks.h"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <random>
#include <set>

#include "runtime/train/courses/token_join.h"
#include "tests/support/torch_check.h"

namespace xlaunch {
namespace {

using Rows = std::vector<std::vector<int32_t>>;

constexpr int64_t reach = 3;

// A row of its own ids, after the first `kept` of an earlier one.
void add_row(Rows& rows, size_t stem, size_t kept, size_t more) {
  std::vector<int32_t> ids = rows.empty() ? std::vector<int32_t>() : rows[stem];
  ids.resize(std::min(kept, ids.size()));
  ids.resize(ids.size() + more, static_cast<int32_t>(rows.size()));
  rows.push_back(ids);
}

TokenBatch batch_of(const Rows& rows, int64_t token_cap) {
  std::vector<ExampleView> examples;
  for (const auto& ids : rows) examples.push_back({.ids = ids, .labels = ids});
  const PrefixTree tree(examples, {.allows_sharing = true});
  return join_examples(examples, tree, token_cap, std::nullopt, at::kCPU);
}

std::vector<int64_t> list_of(const at::Tensor& x) {
  if (!x.defined()) return {};
  return {x.data_ptr<int64_t>(), x.data_ptr<int64_t>() + x.numel()};
}

int64_t tokens_in(const Forks& forks) {
  int64_t tokens = 0;
  for (const Bundle& bundle : forks.bundles) tokens += bundle.offsets.back();
  return tokens;
}

TEST_CASE("a recurrence goes once over a long prefix, and for each row over a short one") {
  const auto with_prefix = [](size_t length) {
    Rows rows;
    add_row(rows, 0, 0, length + 64);
    while (rows.size() < 8) add_row(rows, 0, length, 64);
    return Forks(batch_of(rows, 4096), reach, 10);
  };
  CHECK(with_prefix(384).count == 1);
  CHECK(tokens_in(with_prefix(384)) == 384 + 8 * (reach + 64));
  CHECK(tokens_in(with_prefix(400)) == 384 + 8 * (reach + 16 + 64));
  CHECK(with_prefix(127).count == 0);
  CHECK(tokens_in(with_prefix(127)) == 8 * (127 + 64));
}

TEST_CASE("pieces hold each token once, follow their forks, and keep within a bundle's memory") {
  constexpr int64_t token_cap = 1500;
  const int64_t state_tokens = GENERATE(1, 200);
  std::mt19937 random(GENERATE(range(0, 10)));
  Rows rows;
  add_row(rows, 0, 0, 400);
  while (rows.size() < 40) {
    const size_t stem = random() % rows.size();
    const size_t kept = random() % 500;
    add_row(rows, stem, kept, 2 + random() % 150);
  }
  const TokenBatch batch = batch_of(rows, token_cap);
  const Forks forks(batch, reach, state_tokens);
  CHECK(forks.count > 1);
  CHECK(2 * forks.count * state_tokens <= token_cap);

  std::vector<int64_t> uses(batch.ids.numel());
  std::set<int64_t> made{0};
  for (const Bundle& bundle : forks.bundles) {
    const std::vector<int64_t> starts = list_of(bundle.starts);
    CHECK(bundle.offsets.back() + std::ssize(starts) * state_tokens <= token_cap);
    CHECK(bundle.places.index_select(0, bundle.own).equal(bundle.own_places));
    for (const int64_t token : list_of(bundle.own_places)) ++uses[token];
    for (const int64_t fork : starts) CHECK(made.contains(fork));
    for (const int64_t fork : list_of(bundle.ends)) {
      if (fork > 0) CHECK((bundle.ends_in_forks && made.insert(fork).second));
    }
  }
  CHECK(std::ssize(made) == forks.count + 1);
  CHECK(uses == std::vector<int64_t>(uses.size(), 1));
}

}  // namespace
}  // namespace xlaunch
