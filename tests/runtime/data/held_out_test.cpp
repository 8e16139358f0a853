#include "runtime/data/encoding/held_out.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <set>

#include "runtime/data/examples/examples_writer.h"
#include "tests/support/scratch.h"

namespace xlaunch {
namespace {

// A row is the numbers of its examples, and an example is its number twice.
using Rows = std::vector<std::vector<int32_t>>;

Rows rows_of(const Examples& examples) {
  Rows rows;
  for (int64_t i = 0; i < examples.size(); ++i) {
    if (examples.origin(i).continues_row == 0) rows.emplace_back();
    REQUIRE(!rows.empty());
    rows.back().push_back(examples.input_ids(i).front());
  }
  return rows;
}

// Checks that every row is whole and on one side. Returns the examples held out and their overlap.
std::pair<int64_t, int64_t> split(const Rows& rows, const char* name) {
  static const test::Scratch scratch;
  ::setenv("XLAUNCH_CACHE_DIR", scratch.path().c_str(), 1);
  ExamplesWriter writer(scratch.path() / name);
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::vector ids{row[i], row[i]};
      writer.add(ids, ids, {.continues_row = i > 0 ? 1 : 0});
    }
  }
  writer.finish();
  const HeldOut sides = hold_out(scratch.path() / name, 0.2).value();
  const Examples train(sides.train);
  const Examples held(sides.eval);

  const Rows train_rows = rows_of(train);
  std::multiset found(train_rows.begin(), train_rows.end());
  const auto trained = found;
  for (const auto& row : rows_of(held)) {
    CHECK(!trained.contains(row));
    found.insert(row);
  }
  CHECK(found == std::multiset(rows.begin(), rows.end()));
  return {held.size(), count_overlap(train, held)};
}

}  // namespace

TEST_CASE("the examples of a row stay together, with the rows that share one") {
  Rows rows;
  for (int32_t i = 0; i < 100; ++i) rows.push_back({1000 + i % 50, i, 2000 + i});
  const auto [held, overlap] = split(rows, "pairs");
  CHECK(held == 60);
  CHECK(overlap == 0);
}

TEST_CASE("a greeting that opens every row does not stop the split, and counts as overlap") {
  Rows rows;
  for (int32_t i = 0; i < 100; ++i) rows.push_back({1000, i % 50});
  const auto [held, overlap] = split(rows, "greeted");
  CHECK(held == 40);
  CHECK(overlap == 20);
}

}  // namespace xlaunch
