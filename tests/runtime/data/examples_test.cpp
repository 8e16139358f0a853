#include "runtime/data/examples/examples.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "runtime/data/encoding/cache.h"
#include "runtime/data/examples/examples_writer.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch.h"

namespace xlaunch {
namespace {

using Ids = std::vector<int32_t>;

Examples written(const fs::path& path, const std::vector<Ids>& rows) {
  ExamplesWriter writer(path);
  for (const Ids& ids : rows) writer.add(ids, ids, {});
  writer.finish();
  return Examples(path);
}

}  // namespace

TEST_CASE("examples read back as they were written, with their counts") {
  const test::Scratch scratch;
  const Ids long_row(300'001, 7);
  ExamplesWriter writer(scratch.path() / "a");
  writer.add(Ids{1, 2, 3}, Ids{ignored_label, ignored_label, 3}, {});
  writer.add(long_row, long_row, {.lost_tokens = 5});
  writer.add(Ids{4}, Ids{4}, {});
  writer.finish();

  const Examples examples(scratch.path() / "a");
  REQUIRE(examples.size() == 3);
  CHECK(std::ranges::equal(examples.labels(0), Ids{ignored_label, ignored_label, 3}));
  CHECK(std::ranges::equal(examples.input_ids(1), long_row));
  CHECK(std::ranges::equal(examples.input_ids(2), Ids{4}));
  CHECK((examples.origin(1).lost_tokens == 5 && examples.origin(2).lost_tokens == 0));
  CHECK(examples.longest() == 300'001);
  CHECK(examples.total_tokens() == 300'005);
  CHECK(examples.counts().target_tokens == 300'001);
  CHECK(examples.counts().without_targets == 1);
  CHECK_THROWS(examples.input_ids(3));
}

TEST_CASE("the fingerprint tells order and boundaries apart") {
  const test::Scratch scratch;
  const auto fingerprint = [&](const std::vector<Ids>& rows) {
    return written(scratch.path() / "a", rows).fingerprint();
  };
  const std::string original = fingerprint({{1, 1}, {1}});
  CHECK(fingerprint({{1, 1}, {1}}) == original);
  CHECK(fingerprint({{1}, {1, 1}}) != original);
  CHECK(fingerprint({{1, 1, 1}}) != original);
}

TEST_CASE("a file of examples that is cut short anywhere is refused") {
  const test::Scratch scratch;
  const fs::path path = scratch.path() / "a";
  written(path, {{1, 2}, {3}});
  for (auto size = fs::file_size(path); size-- > 0;) {
    fs::resize_file(path, size);
    CHECK_REFUSED(Examples(path), "is damaged");
  }
}

TEST_CASE("one of many makes a cache entry, and a failed one leaves nothing") {
  const test::Scratch scratch;
  std::atomic<int> made = 0;
  const CacheEntry entry{scratch.path() / "cache/entry",
                         [&](const fs::path& draft) {
                           write_file_atomically(draft, "whole");
                           if (made++ == 0) refuse("the first try fails");
                         },
                         [](const fs::path& found) { File::open(found); }};
  CHECK_REFUSED(entry.ensure(), "the first try fails");
  CHECK(std::distance(fs::directory_iterator(scratch.path() / "cache"), {}) == 1);  // the lock
  {
    std::vector<std::jthread> jobs(4);
    for (std::jthread& job : jobs) job = std::jthread([&] { entry.ensure(); });
  }
  CHECK(made == 2);
  CHECK(read_file(entry.path, 100) == "whole");
}

}  // namespace xlaunch
